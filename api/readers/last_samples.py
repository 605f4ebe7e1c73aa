"""Whether the last readings and metrics of work that has ended are in.

They travel in each node's next sample, apart from the report of the end, and so come after it.
"""

from typing import NamedTuple

from rota.api.ingest.samples import Readings
from rota.api.queries.view import ClusterView, single_job
from rota.api.readers.series import FOREVER
from rota.api.stores.series import node_key
from rota.schemas.base.ids import Ref
from rota.schemas.messages.samples import Latest

FIRST_SAMPLE_SECONDS = 10.0
"""How long a node that has never sent a sample is waited for."""
SAMPLES_WITH_METRICS = 2
"""The first sample to arrive after an end may have been taken before it, and lack the last metrics."""


class LastSamples(NamedTuple):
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
        """Or will never be, from a node that has fallen silent."""
        return all(
            readings.series.count_after(node_key(node), self.ended_at, count) == count
            or self._is_silent(readings, node, now)
            for node, count in self.counts.items()
        )

    def _is_silent(self, readings: Readings, node: str, now: float) -> bool:
        # The table knows of a node while the series is still catching up, and the series without telemetry.
        heard = [readings.latest[node]] if node in readings.latest else []
        if row := readings.series.last(node_key(node), FOREVER):
            heard.append(Latest(row.time, row.sample()))
        if not heard:
            return now - self.ended_at > FIRST_SAMPLE_SECONDS
        return all(each.is_stale(now) for each in heard)
