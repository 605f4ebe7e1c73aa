"""The WebSocket that streams the state of one experiment."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from msgspec import Meta, Struct

from rota.api.gateway import Gateway
from rota.api.ingest.feeds import Feed
from rota.api.ingest.notify import subscribed
from rota.api.ingest.samples import Arrival
from rota.api.queries import experiments
from rota.api.queries.experiments import Span
from rota.api.queries.paging import Word
from rota.api.queries.view import ClusterView, select
from rota.api.web.routing import Routes
from rota.api.web.socket_messages import ExperimentChange, ExperimentSnapshot
from rota.api.web.websocket import Socket, text_of
from rota.projections.live.experiment import Experiment
from rota.schemas import views
from rota.schemas.base.ids import Ref
from rota.schemas.base.indices import Ranges
from rota.schemas.journal import facts
from rota.schemas.spec.experiment import MAX_JOBS
from rota.schemas.spec.policy import Actor

routes = Routes()

FORECAST_SECONDS = 5.0
"""How often the forecast is rechecked while the journal advances. Other experiments can change it."""


class FollowQuery(Struct):
    """The job or grid to follow, and how many jobs to send at once."""

    limit: Annotated[int, Meta(ge=0, le=10_000, description="The most jobs in one message.")] = 1000
    job: Word | None = None


@routes.socket("/v1/ws/experiments/{experiment}")
async def follow_experiment(socket: Socket, query: FollowQuery) -> None:
    """Follow an experiment: `{type: "snapshot", position, experiment}`, then a `{type: "change"}` for each change.

    A change is the same, but its `jobs` are those that changed, and `more` is true when the limit left some out.
    With `job`, only that job or grid is followed. It stays open after the end, since a retry can follow.
    """
    gateway, actor = socket.gateway, socket.actor
    ref = await socket.job_ref((await socket.ref()).experiment, query.job)
    experiment = gateway.present().experiment(ref.experiment)
    select(experiment, ref)
    key = ("experiment", ref, query.limit, actor.owns(experiment.user, experiment.spec.project))
    await socket.follow(key, lambda: ExperimentFeed(gateway, actor, ref, query.limit))


class ExperimentFeed(Feed):
    """One experiment's feed. The actor decides only whether `env` values are shown."""

    def __init__(self, gateway: Gateway, actor: Actor, ref: Ref, limit: int) -> None:
        super().__init__()
        self._gateway, self._actor, self._ref, self._limit = gateway, actor, ref, limit
        self._attempted: set[str] = set()
        self._ranges: dict[str, Ranges] = {}
        """Index ranges of changed jobs by group, which may overlap. `_attempted` has further changed jobs."""
        self._changed = False
        self._forecast = views.Forecast()
        self._forecast_due = (0.0, 0)
        """The time and the journal position that must both have passed before the forecast is rechecked."""

    @contextmanager
    def listening(self) -> Iterator[None]:
        with (
            subscribed(self._gateway.follower.listeners, self._on_facts),
            self._gateway.readings.listening(self._ref.experiment, self._on_sample),
        ):
            yield

    def _on_facts(self, batch: list[facts.Fact]) -> None:
        for fact in batch:
            if not isinstance(fact, facts.ExperimentFact) or fact.experiment != self._ref.experiment:
                continue
            if isinstance(fact, facts.AttemptFact):
                self._attempted.add(fact.job)
            elif isinstance(fact, facts.JobsFact | facts.TrialSuggested):
                self._ranges.setdefault(fact.group, []).extend(fact.indices)
            elif isinstance(fact, facts.PrioritySet | facts.TimeLimitSet):
                self._ranges.setdefault(fact.group, []).append((0, MAX_JOBS))
            elif isinstance(fact, facts.ExperimentRemoved) and self._ref.group:
                self._ranges.setdefault(self._ref.group, []).append((0, MAX_JOBS))
            elif isinstance(fact, facts.JobViewed | facts.ExperimentArchived):
                continue
            self._changed = True
            self.touched.set()

    def _on_sample(self, arrival: Arrival) -> None:
        if reporting := [
            rank.job for rank in arrival.ranks if rank.points or rank.not_finite or rank.progress is not None
        ]:
            self._attempted.update(reporting)
            self.touched.set()

    def snapshot(self) -> str:
        view = self._gateway.present()
        experiment = view.experiment(self._ref.experiment)
        return self._message(ExperimentSnapshot, view, experiment, select(experiment, self._ref))

    def change(self) -> str | None:
        view = self._gateway.present()
        if not (self._changed or self._attempted or self._forecast_moved(view)):
            return None
        experiment = view.experiment(self._ref.experiment)
        changed, self._changed = self._changed, False
        spans = self._changed_jobs(experiment)
        if self._ref.group and changed and not spans:
            return None  # the change was to a job that this feed does not follow
        return self._message(ExperimentChange, view, experiment, spans)

    def _forecast_moved(self, view: ClusterView) -> bool:
        live, (at, position) = view.state.experiments.get(self._ref.experiment), self._forecast_due
        if live is None or view.now < at or view.state.position <= position:
            return False
        self._forecast_due = (view.now + FORECAST_SECONDS, view.state.position)
        return view.forecasts.of(live, view.now) != self._forecast

    def _changed_jobs(self, experiment: Experiment) -> list[Span]:
        ranges, self._ranges = self._ranges, {}
        while self._attempted:
            job = Ref.of(experiment.id, self._attempted.pop().partition("/")[2])
            ranges.setdefault(job.group or "", []).append((job.cell or 0, (job.cell or 0) + 1))
        return [
            (group, low, high)
            for group, start, stop in select(experiment, self._ref)
            for low, high in _merged(ranges.get(group.name, []), start, stop)
        ]

    def _message(
        self, kind: type[ExperimentSnapshot], view: ClusterView, experiment: Experiment, spans: list[Span]
    ) -> str:
        jobs = list(
            experiments.render(view, self._actor, experiment, experiments.first_jobs(spans, self._limit))
        )
        groups = [group for group, _, _ in select(experiment, self._ref)]
        described = experiments.with_jobs(view, experiment, self._ref, groups, jobs)
        self._forecast, self._forecast_due = (
            described.forecast,
            (view.now + FORECAST_SECONDS, view.state.position),
        )
        more = sum(stop - start for _, start, stop in spans) > len(jobs)
        return text_of(kind(view.state.position, described, more))


def _merged(ranges: Ranges, start: int, stop: int) -> Ranges:
    """The union of the ranges, clipped to `start` and `stop`."""
    merged: Ranges = []
    for low, high in sorted(ranges):
        low, high = max(low, start), min(high, stop)
        if low < high and merged and low <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        elif low < high:
            merged.append((low, high))
    return merged
