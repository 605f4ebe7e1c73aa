"""The processor's Prometheus collector for cluster gauges.

Only the leader reports the state, and each processor reports the samples of its own partitions, so a sum over all
processors counts nothing twice. A scrape runs on the metrics server's thread. It reads the state on the scheduler's
event loop, a few milliseconds at a time, and does all other work on its own thread.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from itertools import chain
from typing import get_args

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rota.projections.gauges import Point, reading_points, state_points
from rota.projections.live.state import State
from rota.projections.resources import is_expired
from rota.schemas.base import indices
from rota.schemas.base.ids import JOB_OUTCOMES, Reason
from rota.schemas.journal.facts import AttemptEnded, Fact, JobEnded
from rota.streams.apps.telemetry import Telemetry, read_entry
from rota.streams.metrics.exposition import gauge_text
from rota.streams.metrics.forecasts import forecast_points

SLICE_SECONDS = 0.002
SCRAPE_SECONDS = 20.0


class Gauges(Collector):
    """Computes the cluster's gauges at each scrape, and counts the jobs and attempts that ended under this leader."""

    def __init__(
        self, registry: CollectorRegistry, state: Callable[[], State | None], telemetry: Telemetry
    ) -> None:
        """Call this on the scheduler's loop. `state` gives None unless this processor leads."""
        self._loop = asyncio.get_running_loop()
        self._state = state
        self._telemetry = telemetry
        self._jobs_ended: dict[str, int] = dict.fromkeys(JOB_OUTCOMES, 0)
        self._attempts_ended: dict[str, int] = dict.fromkeys(get_args(Reason), 0)
        registry.register(self)

    def observe(self, state: State, facts: list[Fact]) -> None:
        """Count the ends in a batch. The leader calls this for each batch that it wrote, once it is accepted."""
        for fact in facts:
            if type(fact) is JobEnded:
                self._jobs_ended[fact.state] += indices.count(fact.indices)
            elif type(fact) is AttemptEnded:
                self._attempts_ended[fact.reason] += 1

    def text(self) -> bytes:
        """The gauges about the state and the samples. Raises TimeoutError if the scheduler's event loop is stuck."""
        reading = asyncio.run_coroutine_threadsafe(self._read(), self._loop)
        try:
            points, entries = reading.result(SCRAPE_SECONDS)
        finally:
            reading.cancel()
        return gauge_text(chain(points, _reading_points(entries, time.time())))

    def collect(self) -> Iterator[Metric]:
        yield _counter("rota_jobs_ended", "Jobs that ended under this leader.", "state", self._jobs_ended)
        yield _counter(
            "rota_attempts_ended", "Attempts that ended under this leader.", "reason", self._attempts_ended
        )
        yield from _telemetry_health(self._telemetry)

    async def _read(self) -> tuple[list[Point], list[bytes]]:
        state = self._state()
        return [] if state is None else await self._walk(state), self._telemetry.entries()

    async def _walk(self, state: State) -> list[Point]:
        now = time.time()
        points = []
        pause_at = time.perf_counter() + SLICE_SECONDS
        for point in chain(state_points(state, now), forecast_points(state, now)):
            if point[2] is not None:
                points.append(point)
            if time.perf_counter() > pause_at:
                await asyncio.sleep(0)
                if self._state() is not state:  # no longer the leader, so report nothing
                    return []
                pause_at = time.perf_counter() + SLICE_SECONDS
        return points


def _reading_points(entries: list[bytes], now: float) -> Iterator[Point]:
    for entry in entries:
        latest = read_entry(entry)
        if latest is not None and not is_expired(latest, now):
            yield from reading_points(latest, now)


def _counter(name: str, description: str, label: str, counts: dict[str, int]) -> Metric:
    family = CounterMetricFamily(name, description, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


def _telemetry_health(telemetry: Telemetry) -> Iterator[Metric]:
    name = "rota_telemetry"
    yield CounterMetricFamily(f"{name}_samples", "Samples folded into the table.", telemetry.samples)
    yield CounterMetricFamily(f"{name}_rejected_records", "Malformed samples.", telemetry.rejected)
    yield GaugeMetricFamily(f"{name}_partitions", "Partitions assigned.", len(telemetry.partitions))
    lag_s = telemetry.lag_s if telemetry.partitions else 0.0
    yield GaugeMetricFamily(f"{name}_lag_seconds", "How long the last sample waited in Kafka.", lag_s)
