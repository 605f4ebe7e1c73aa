"""Decide whether the final readings and metrics of an ended job or experiment have arrived.

They travel in each node's next sample, separately from the report of the end, so they arrive after it.
"""

from typing import NamedTuple

from rota.api.ingest.samples import Readings
from rota.api.queries.view import ClusterView, single_job
from rota.api.readers.series import FOREVER
from rota.api.stores.series import node_key
from rota.schemas.base.ids import Ref
from rota.schemas.messages.samples import Latest

FIRST_SAMPLE_SECONDS = 10.0
"""How long to wait for a node that has never sent a sample."""
SAMPLES_WITH_METRICS = 2
"""Samples to wait for if the job reports metrics: the first after the end may have been taken before it."""


class LastSamples(NamedTuple):
    """The samples that must still arrive before the resource data of some ended work is complete."""

    ended_at: float
    counts: dict[str, int]
    """By node, how many samples must arrive after the end."""

    @classmethod
    def of(cls, view: ClusterView, ref: Ref) -> "LastSamples":
        experiment = view.experiment(ref.experiment)
        if not (job := single_job(experiment, ref)):
            return cls(experiment.ended_at or view.now, dict.fromkeys(experiment.nodes, SAMPLES_WITH_METRICS))
        group, index = job
        if not (records := view.attempts(group, index, index + 1).get(index)):
            return cls(view.now, {})
        last = records[-1]
        count = SAMPLES_WITH_METRICS if last.metrics else 1
        return cls(last.ended_at or view.now, {rank.node: count for rank in last.ranks})

    def are_in(self, readings: Readings, now: float) -> bool:
        """Whether every node has sent those samples, or has gone silent and never will."""
        return all(
            readings.series.count_after(node_key(node), self.ended_at, count) == count
            or self._is_silent(readings, node, now)
            for node, count in self.counts.items()
        )

    def _is_silent(self, readings: Readings, node: str, now: float) -> bool:
        # Check both sources. The latest-resource table is current while the series is still catching up, and the
        # series is current when the telemetry processor is down.
        samples = [readings.latest[node]] if node in readings.latest else []
        if row := readings.series.last(node_key(node), FOREVER):
            samples.append(Latest(row.time, row.sample()))
        if not samples:
            return now - self.ended_at > FIRST_SAMPLE_SECONDS
        return all(each.is_stale(now) for each in samples)
