"""TLS and OAuth for aiokafka, which Faust uses. librdkafka has both built in."""

import asyncio
import base64
import json
import ssl
import urllib.request
from urllib.parse import urlencode

from aiokafka.abc import AbstractTokenProvider

from rota.config.kafka import KafkaSettings

TIMEOUT_SECONDS = 10.0


def tls_context(kafka: KafkaSettings) -> ssl.SSLContext | None:
    if not kafka.encrypted:
        return None
    context = ssl.create_default_context(cafile=kafka.authority)
    if kafka.certificate:
        context.load_cert_chain(kafka.certificate, kafka.key)
    return context


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Gets a token for each new connection, by OAuth's client credentials grant."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka

    async def token(self) -> str:
        return await asyncio.to_thread(self._fetch)

    def extensions(self) -> dict[str, str]:
        return dict(pair.split("=", 1) for pair in self._kafka.token_extensions.split(",") if pair)

    def _fetch(self) -> str:
        """Raises OSError, which aiokafka takes for a failed connection, and tries again."""
        kafka = self._kafka
        form = {"grant_type": "client_credentials"} | (
            {"scope": kafka.token_scope} if kafka.token_scope else {}
        )
        request = urllib.request.Request(kafka.token_url, urlencode(form).encode())
        basic = base64.b64encode(f"{kafka.user}:{kafka.password}".encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {basic}")
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            try:
                return str(json.load(response)["access_token"])
            except (ValueError, KeyError, TypeError):
                raise OSError(f"{kafka.token_url} gave no access_token") from None
