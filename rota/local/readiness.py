"""Ask each role of a starting cluster whether it is ready."""

import socket
import ssl
from datetime import datetime
from urllib.parse import urlsplit

from rota.local.errors import LocalError
from rota.local.layout import Layout
from rota.local.ports import address
from rota.sdk.errors import Unreachable
from rota.sdk.login import Login
from rota.sdk.transport import CONNECT_SECONDS, Transport
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaUnreachable


class Readiness:
    def __init__(self, layout: Layout, since: datetime) -> None:
        self._layout = layout
        self._since = since
        self._gateway = Transport(layout.login, patience_seconds=0)
        metrics = address(layout.processor.metrics_listen, layout.processor.metrics_port)
        self._processor = Transport(Login(f"http://{metrics}", "none"), patience_seconds=0)

    def kafka(self) -> bool:
        try:
            return bool(Admin(self._layout.kafka, timeout_s=0.1).metadata().brokers)
        except KafkaUnreachable:
            return False

    def processor(self) -> bool:
        return _answers(self._processor, "/readyz")

    def gateway(self) -> bool:
        """Raises `Refused` if it does not know the admin's token."""
        if self._layout.gateway.tls_certificate:
            self._check_certificate()
        return _answers(self._gateway, "/readyz") and _answers(self._gateway, "/v1/status")

    def agent(self) -> bool:
        """This start has joined. The node's state will not do: it is still `ready` from the last one."""
        query = {"node": self._layout.agent.node_name, "since": self._since.isoformat()}
        try:
            return bool(
                self._gateway.call("GET", "/v1/events", list, None, type="rota.node.joined.v1", **query)
            )
        except Unreachable:
            return False

    def _check_certificate(self) -> None:
        url = urlsplit(self._layout.url)
        try:
            with socket.create_connection((url.hostname, url.port or 0), CONNECT_SECONDS) as connection:
                self._gateway.tls.wrap_socket(connection, server_hostname=url.hostname).close()
        except ssl.SSLCertVerificationError as error:
            raise LocalError(
                f"Nobody would trust the certificate at {self._layout.url} ({error.verify_message.rstrip('.')}); "
                "give --advertise a name that it lists, and --tls-authority the authority that signed it."
            ) from None
        except socket.gaierror:
            raise LocalError(f"The name {url.hostname} is not known; give --advertise another.") from None
        except OSError:
            return  # not listening yet


def _answers(server: Transport, path: str) -> bool:
    try:
        with server.open("GET", path) as response:
            response.read()
    except Unreachable:
        return False
    return True
