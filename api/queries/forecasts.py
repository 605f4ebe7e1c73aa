"""A cache of completion forecasts. The slower a forecast is to compute, the longer it is kept."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from rota.projections import views
from rota.projections.live.experiment import Experiment
from rota.projections.live.state import State
from rota.scheduler.forecast import estimate
from rota.schemas.views import Forecast

T = TypeVar("T")

CACHE_FACTOR = 20
"""A forecast is cached for this many times its computing time, so each uses at most 5% of the CPU."""
MAX_AGE_SECONDS = 1.0
"""A forecast is also reused for this long if the journal has not advanced."""
LIST_SECONDS = 0.03
"""The most time that one listing spends on new forecasts. After that it uses cached ones, or none."""
MAX_CACHED = 4096


class _Cached(NamedTuple):
    value: Any
    position: int
    made_at: float
    cost_s: float


class Forecasts:
    """Computes and caches each experiment's forecast, and the number of nodes that the cluster needs."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._cached: dict[int | None, _Cached] = {}

    def of(self, experiment: Experiment, now: float, deadline: float = float("inf")) -> Forecast:
        """An experiment's forecast. After `deadline` (monotonic time), the cached or an empty one is returned."""
        if experiment.outcome:
            self._cached.pop(experiment.id, None)
            return views.hindsight(experiment)
        if time.monotonic() > deadline:
            return cached.value if (cached := self._cached.get(experiment.id)) else Forecast()
        return self._fresh(experiment.id, lambda: estimate.forecast(self._state, experiment, now))

    def nodes_needed(self, now: float) -> int | None:
        return self._fresh(None, lambda: estimate.nodes_needed(self._state, now))

    def _fresh(self, key: int | None, make: Callable[[], T]) -> T:
        started = time.monotonic()
        cached = self._cached.pop(key, None)
        if cached is None or self._is_old(cached, started):
            cached = _Cached(make(), self._state.position, started, time.monotonic() - started)
        self._cached[key] = cached
        if len(self._cached) > MAX_CACHED:
            del self._cached[next(iter(self._cached))]
        value: T = cached.value
        return value

    def _is_old(self, cached: _Cached, now: float) -> bool:
        age_s = now - cached.made_at
        unchanged = cached.position == self._state.position and age_s < MAX_AGE_SECONDS
        return not unchanged and age_s > CACHE_FACTOR * cached.cost_s
