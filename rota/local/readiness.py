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
    """Readiness probes for the processes of a cluster that began to start at `since`."""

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
        """Whether the gateway is ready. Raises `Refused` if it rejects the admin token."""
        return _answers(self._gateway, "/readyz") and _answers(self._gateway, "/v1/status")

    def agent(self) -> bool:
        """Whether the agent has joined since this start began. The node's state may still be `ready` from the
        last.
        """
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
