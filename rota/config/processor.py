"""The processor's settings."""

from typing import Annotated, Literal

from msgspec import Meta

from rota.config import Settings, about


class ProcessorSettings(Settings, frozen=True, kw_only=True):
    """Settings of a processor: its metrics endpoint, its node and leader timeouts, and its snapshots."""

    metrics_listen: Annotated[str, about("The address that serves /metrics, /healthz and /readyz.")] = (
        "127.0.0.1"
    )
    metrics_port: Annotated[
        int, about("The port of /metrics, /healthz and /readyz; 0 picks a free one."), Meta(ge=0, le=65535)
    ] = 8643
    unreachable_seconds: Annotated[
        int, about("A node that is silent this long gets no new work."), Meta(ge=6, le=86_400)
    ] = 15
    lost_seconds: Annotated[
        int, about("A node that is silent this long is lost, with its attempts."), Meta(ge=7, le=30 * 86_400)
    ] = 300
    failover_seconds: Annotated[
        int, about("A leader that is silent this long is replaced by a standby."), Meta(ge=2, le=120)
    ] = 6
    snapshot_facts: Annotated[
        int, about("The number of facts between snapshots. A restart replays at most this many."), Meta(ge=1)
    ] = 50_000
    compat: Annotated[
        tuple[Literal["jqueuer", "polyaxon"], ...], about("Also serve this system's routes and gauges.")
    ] = ()

    def __post_init__(self) -> None:
        if self.lost_seconds <= self.unreachable_seconds:
            raise ValueError("lost_seconds must be more than unreachable_seconds")
