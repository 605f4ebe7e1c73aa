"""Sampling one rank's resource usage and metrics."""

import contextlib
import os
from pathlib import Path

from rota.agents.runtimes.context import RankContext
from rota.agents.samplers.sampler import Sampler, Watch
from rota.schemas.messages.reports import MAX_WARNINGS, Usage
from rota.schemas.messages.samples import RankGpuReading


class RankSampling:
    """Registers a rank with the sampler on first use, so a job that ends before any sample costs it nothing."""

    __slots__ = ("_context", "_sampler", "_watch")

    def __init__(self, sampler: Sampler, context: RankContext) -> None:
        self._sampler = sampler
        self._context = context
        self._watch: Watch | None = None

    @property
    def memory_bytes(self) -> int:
        """The rank's memory use at the last sample."""
        return (self._watch and self._watch.memory_bytes) or 0

    @property
    def gpu_readings(self) -> list[RankGpuReading]:
        return self._watch.gpu_readings if self._watch else []

    @property
    def not_finite(self) -> list[str]:
        """The metrics whose last value was NaN or infinite."""
        return sorted(self._watch.totals.progress.not_finite) if self._watch else []

    def watch(self, *, adopted: bool = False) -> Watch:
        if self._watch is None:
            start, metrics_file = self._context.start, Path(self._context.metrics_file)
            self._watch = self._sampler.watch(
                start.job,
                start.attempt,
                start.rank,
                start.gpus,
                start.shape.gpu_millis,
                metrics_file,
                adopted,
            )
        return self._watch

    def finish(self) -> tuple[Usage, dict[str, float]]:
        """The rank's total usage and its last metrics. If metrics were dropped, the rank gets a warning."""
        rank_state, metrics_file = self._context.rank_state, self._context.metrics_file
        if self._watch is None and not os.access(metrics_file, os.F_OK):
            return Usage(rank_state.cpu_seconds, None, rank_state.peak_memory_bytes), {}
        totals = self._sampler.finish(self.watch(), rank_state.cpu_seconds, rank_state.peak_memory_bytes)
        if warning := self.watch().totals.progress.warning:
            rank_state.warnings = [*(each for each in rank_state.warnings if each != warning), warning][
                -MAX_WARNINGS:
            ]
        with contextlib.suppress(OSError):
            os.unlink(metrics_file)
        return totals
