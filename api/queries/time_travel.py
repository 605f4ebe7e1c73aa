"""Run a query on a past state, rebuilt from a checkpoint and the facts after it. This runs in a worker process."""

from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from rota.api.ingest.recorder import replay
from rota.api.queries.forecasts import Forecasts
from rota.api.queries.view import ClusterView
from rota.api.stores.history import HistoryStore
from rota.api.stores.series import SeriesStore, node_key
from rota.projections.history import Finished, History
from rota.projections.live.invariants import violations
from rota.projections.live.state import State
from rota.projections.views import Reported
from rota.schemas.messages.samples import Latest

SINGLE_STEPS = 8
"""`_finish_decision` checks the invariants before each of this many facts, then applies the rest unchecked."""


class Instant(NamedTuple):
    """A point in the journal, with the databases from which a worker can rebuild the state at that point."""

    history_path: Path
    series_path: Path
    position: int
    time: float | None
    """The time of the view. None means the time of the fact at `position`."""


class PastReadings:
    """Resource readings as they were at a past time, from the series database."""

    def __init__(self, series: SeriesStore, state: State, time: float) -> None:
        self._series, self._state, self._time = series, state, time

    @cached_property
    def latest(self) -> dict[str, Latest]:
        rows = {name: self._series.last(node_key(name), self._time) for name in self._state.nodes}
        return {name: Latest(row.time, row.sample()) for name, row in rows.items() if row}

    def reported(self, job: str) -> Reported | None:
        return self._series.reported(job, self._time) if job in self._state.attempts else None


_last: dict[Path, tuple[State, History]] = {}
"""The state that this worker last rebuilt, by database. A query for a later position replays only the difference."""


def answer(instant: Instant, query_function: Callable[..., Any], *arguments: object) -> Any:
    with (
        closing(HistoryStore.reading(instant.history_path)) as store,
        closing(SeriesStore.reading(instant.series_path)) as series,
    ):
        state, history = _fold_until(store, instant)
        if instant.time is None:
            _finish_decision(state, history, store)
        now = state.now if instant.time is None else instant.time
        view = ClusterView(
            state, history, lambda: store, PastReadings(series, state, now), Forecasts(state), now
        )
        return query_function(view, *arguments)


def _fold_until(store: HistoryStore, instant: Instant) -> tuple[State, History]:
    saved = store.checkpoint_position(instant.position)
    folded = _last.pop(instant.history_path, None)
    if folded is None or not saved <= folded[0].position <= instant.position:
        folded = store.checkpoint(saved)
    replay(*folded, store, instant.position)
    _last[instant.history_path] = folded
    return folded


def _finish_decision(state: State, history: History, store: HistoryStore) -> None:
    """Apply further facts while the state is inconsistent.

    One decision is several facts with one time, such as `attempt.ended`, `job.ended` and `experiment.ended`.
    Between them the invariants need not hold, and views rely on them.
    """
    for steps, (_, fact) in enumerate(store.facts(state.position + 1)):
        if fact.at != state.now or (steps < SINGLE_STEPS and next(violations(state), None) is None):
            return
        history.advance(state, [fact], Finished())
