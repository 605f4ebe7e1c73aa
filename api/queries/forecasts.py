"""Forecasts, which can be slow to make, kept for as long as makes them cheap."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from rota.projections import views
from rota.projections.live.experiment import Experiment
from rota.projections.live.state import State
from rota.scheduler.forecast import estimate
from rota.schemas.views import Forecast

T = TypeVar("T")

REST_FACTOR = 20
"""A forecast is kept for this many times what it took to make, so each costs at most 5% of the time."""
MAX_AGE_SECONDS = 1.0
"""When no fact has come since."""
LIST_SECONDS = 0.03
"""The most that one list spends on new forecasts. Past it, older ones stand, or none."""
MAX_KEPT = 4096


class _Kept(NamedTuple):
    value: Any
    position: int
    made_at: float
    cost_s: float


class Forecasts:
    def __init__(self, state: State) -> None:
        self._state = state
        self._kept: dict[int | None, _Kept] = {}

    def of(self, experiment: Experiment, now: float, deadline: float = float("inf")) -> Forecast:
        """Past `deadline`, by the monotonic clock, no new one is made."""
        if experiment.outcome:
            self._kept.pop(experiment.id, None)
            return views.hindsight(experiment)
        if time.monotonic() > deadline:
            return kept.value if (kept := self._kept.get(experiment.id)) else Forecast()
        return self._fresh(experiment.id, lambda: estimate.forecast(self._state, experiment, now))

    def nodes_needed(self, now: float) -> int | None:
        return self._fresh(None, lambda: estimate.nodes_needed(self._state, now))

    def _fresh(self, key: int | None, make: Callable[[], T]) -> T:
        started = time.monotonic()
        kept = self._kept.pop(key, None)
        if kept is None or self._is_old(kept, started):
            kept = _Kept(make(), self._state.position, started, time.monotonic() - started)
        self._kept[key] = kept
        if len(self._kept) > MAX_KEPT:
            del self._kept[next(iter(self._kept))]
        value: T = kept.value
        return value

    def _is_old(self, kept: _Kept, now: float) -> bool:
        age_s = now - kept.made_at
        unchanged = kept.position == self._state.position and age_s < MAX_AGE_SECONDS
        return not unchanged and age_s > REST_FACTOR * kept.cost_s
