"""For how long each watched attempt has left its GPUs idle, by the samples that this gateway has seen arrive.

Only an unbroken run of idle readings counts. A missing, unknown or late reading ends the run, and so does a restart of
the gateway, since nothing here is stored.
"""

from dataclasses import dataclass

from rota.projections.live.experiment import Attempt
from rota.projections.resources import IDLE_RATIO
from rota.schemas.messages.commands import ReportGpuUse
from rota.schemas.messages.samples import RankReading, Sample
from rota.schemas.spec.experiment import WHOLE

MAX_GAP_INTERVALS = 3
MAX_GAP_SLACK_SECONDS = 4.0
"""With `MAX_GAP_INTERVALS`, the age at which `Latest.is_stale` calls a reading stale."""


@dataclass
class _Run:
    since: float
    until: float
    stale_at: float


class _Watched:
    def __init__(self, attempt: Attempt, now: float) -> None:
        self.attempt = attempt
        self.since = now
        self.runs: dict[int, _Run] = {}
        """By rank, the run of idle readings that ends with its latest."""
        self.busy_at: float | None = None


class IdleTime:
    """Folds samples into a run of idle readings for each rank of the watched attempts."""

    def __init__(self) -> None:
        self._watched: dict[tuple[str, int], _Watched] = {}

    def watch(self, attempts: list[Attempt], now: float) -> None:
        """Watch these attempts, and forget all others. Readings from before an attempt was watched do not count."""
        known, self._watched = self._watched, {}
        for attempt in attempts:
            key = attempt.job, attempt.number
            watched = self._watched[key] = known.get(key) or _Watched(attempt, now)
            watched.attempt = attempt

    def add(self, at: float, sample: Sample) -> None:
        for reading in sample.ranks if self._watched else ():
            watched = self._watched.get((reading.job, reading.attempt))
            if watched is None or at < watched.since or reading.ended:
                continue
            ranks = watched.attempt.ranks
            if not 0 <= reading.rank < len(ranks) or ranks[reading.rank].node != sample.node:
                continue
            share = watched.attempt.shape.gpu_millis
            states = {_is_idle(sample, reading, index, share) for index in ranks[reading.rank].gpus}
            run = watched.runs.pop(reading.rank, None)
            if False in states:
                watched.busy_at = at
            elif states == {True}:
                since = run.since if run and run.until <= at <= run.stale_at else at
                stale_at = at + MAX_GAP_INTERVALS * sample.interval + MAX_GAP_SLACK_SECONDS
                watched.runs[reading.rank] = _Run(since, at, stale_at)

    def report(self, attempt: Attempt, now: float) -> ReportGpuUse:
        """The use of a watched attempt. It is idle only for the time in which all its running ranks were."""
        watched = self._watched[attempt.job, attempt.number]
        running = [number for number, rank in enumerate(attempt.ranks) if not rank.ended]
        runs = [run for number in running if (run := watched.runs.get(number)) and now <= run.stale_at]
        idle = None
        if runs and len(runs) == len(running):
            idle = max(watched.busy_at or 0.0, *(run.since for run in runs)), min(run.until for run in runs)
        return ReportGpuUse(attempt.job, attempt.number, now, idle, watched.busy_at)


def _is_idle(sample: Sample, reading: RankReading, index: int, gpu_millis: int) -> bool | None:
    """Whether the rank leaves one of its GPUs idle. None if the sample does not say."""
    device = next((gpu for gpu in sample.gpus if gpu.index == index), None)
    if device is None or device.utilization is None or not device.healthy:
        return None
    threshold = IDLE_RATIO * gpu_millis / WHOLE
    if device.utilization <= threshold:
        return True
    if gpu_millis == WHOLE:
        return False
    own = next((gpu.utilization for gpu in reading.gpus if gpu.index == index), None)
    if own is not None and own > threshold:
        return False
    # A process that belongs to no job, such as an MPS server, may be doing this rank's work.
    is_attributed = bool(device.processes) and all(process.job for process in device.processes)
    return True if own is not None and is_attributed else None
