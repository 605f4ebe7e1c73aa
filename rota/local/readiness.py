"""Ask each role of a starting cluster whether it is ready."""

from datetime import datetime

from rota.local.layout import Layout
from rota.local.ports import address
from rota.sdk.errors import Unreachable
from rota.sdk.login import Login
from rota.sdk.transport import Transport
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


def _answers(server: Transport, path: str) -> bool:
    try:
        with server.open("GET", path) as response:
            response.read()
    except Unreachable:
        return False
    return True
