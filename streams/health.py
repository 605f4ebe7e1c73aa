"""The processor's readiness, and its metrics about itself."""

from collections.abc import Iterator

from prometheus_client import Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rota.streams.kafka.topics import COMMANDS, JOURNAL, REPORTS, SNAPSHOTS

_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class Health(Collector):
    """Status that the processor's components update, and that `/readyz`, `/metrics` and the watchdog read."""

    def __init__(self) -> None:
        self.leading = False
        self.caught_up = False
        self.assigned: bool | None = None
        """Whether Faust has assigned the input partitions to this processor. None during a rebalance."""
        self.position = 0
        self.exported: int | None = None
        self.input_lag_s = 0.0
        self.unheard_ticks = 0
        """Ticks delivered to Kafka since the leader last read one back. A rising count means a stalled consumer."""
        self.claims = 0
        self.rebuilds = 0
        self.rejected = dict.fromkeys((COMMANDS, REPORTS, JOURNAL, SNAPSHOTS), 0)
        self.decision_seconds = _histogram("decision", "Time to schedule and encode one batch.")
        self.write_seconds = _histogram("write", "Time from sending a batch to its acceptance.")

    def unready(self) -> str | None:
        """Why the processor is not ready, or None if it is the leader or a caught-up standby."""
        if self.leading:
            return None
        if not self.caught_up:
            return "replaying the journal"
        if self.assigned is None:
            return "waiting for Kafka to assign partitions"
        return "claiming the journal" if self.assigned else None

    def collect(self) -> Iterator[Metric]:
        yield _gauge("leader", "1 on the processor that leads.", self.leading)
        yield _gauge("position", "The last accepted fact that this processor knows.", self.position)
        if self.leading:
            yield _gauge("input_lag_seconds", "How long the last input waited in Kafka.", self.input_lag_s)
        if self.leading and self.exported is not None:
            lag = max(0, self.position - self.exported)
            yield _gauge("export_lag_facts", "Facts that are not yet public events.", lag)
        yield CounterMetricFamily("rota_processor_claims", "Terms begun as leader.", self.claims)
        yield CounterMetricFamily("rota_processor_rebuilds", "Times the state was dropped.", self.rebuilds)
        rejected = CounterMetricFamily(
            "rota_processor_rejected_records", "Records discarded as malformed or fenced.", labels=["topic"]
        )
        for topic, count in self.rejected.items():
            rejected.add_metric([topic], count)
        yield rejected
        yield from self.decision_seconds.collect()
        yield from self.write_seconds.collect()


def _gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(f"rota_processor_{name}", description, value)


def _histogram(name: str, description: str) -> Histogram:
    return Histogram(f"rota_processor_{name}_seconds", description, buckets=_BUCKETS_SECONDS, registry=None)
