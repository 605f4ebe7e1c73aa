"""One experiment, live."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from msgspec import Meta, Struct

from rota.api.feeds import Feed
from rota.api.gateway import Gateway
from rota.api.moment import select
from rota.api.questions import experiments
from rota.api.questions.experiments import Span
from rota.api.readings import Arrival
from rota.api.routing import Routes
from rota.api.signals import subscribed
from rota.api.sockets.socket import Socket, text_of
from rota.projections.experiment import Experiment
from rota.schemas import facts
from rota.schemas.ids import Ref
from rota.schemas.indices import Indices, Ranges
from rota.schemas.policy import Actor

routes = Routes()


class FollowQuery(Struct):
    limit: Annotated[int, Meta(ge=0, le=10_000, description="Follow this many of its first jobs.")] = 1000


@routes.socket("/v1/ws/experiments/{experiment}")
async def follow_experiment(socket: Socket, query: FollowQuery) -> None:
    """`{type: "snapshot", position, experiment}`, and then a `{type: "change"}` for each change.

    A change is the same, but its `jobs` are only those that changed. The counts are always of all jobs.
    """
    gateway, actor, number = socket.gateway, socket.actor, (await socket.ref()).experiment
    experiment = gateway.present().experiment(number)
    key = ("experiment", number, query.limit, actor.owns(experiment.user, experiment.spec.project))
    await socket.follow(key, lambda: ExperimentFeed(gateway, actor, experiment, query.limit))


class ExperimentFeed(Feed):
    """Of its actor it matters only whether it may see `env` values."""

    def __init__(self, gateway: Gateway, actor: Actor, experiment: Experiment, limit: int) -> None:
        super().__init__()
        self._gateway, self._actor, self._ref = gateway, actor, Ref(experiment.id)
        first = experiments.first_jobs(select(experiment, self._ref), limit)
        self._followed = {group.name: stop for group, _, stop in first}
        """How many jobs of each group."""
        self._jobs: dict[str, set[int]] = {}
        self._changed = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        with (
            subscribed(self._gateway.follower.listeners, self._note_facts),
            self._gateway.readings.listening(self._ref.experiment, self._note_readings),
        ):
            yield

    def _note_facts(self, batch: list[facts.Fact]) -> None:
        for fact in batch:
            if not isinstance(fact, facts.ExperimentFact) or fact.experiment != self._ref.experiment:
                continue
            if isinstance(fact, facts.AttemptFact):
                self._note_job(fact.job)
            elif isinstance(fact, facts.JobsFact):
                for start, stop in fact.indices:
                    self._note(fact.group, start, stop)
            elif isinstance(fact, facts.PrioritySet):
                self._note(fact.group, 0, self._followed.get(fact.group, 0))
            elif isinstance(fact, facts.JobViewed | facts.ExperimentArchived):
                continue
            self._changed = True
            self.touched.set()

    def _note_readings(self, arrival: Arrival) -> None:
        for rank in arrival.ranks:
            if rank.points or rank.progress is not None:
                self._note_job(rank.job)
        if self._jobs:
            self.touched.set()

    def _note_job(self, job: str) -> None:
        ref = Ref.of(self._ref.experiment, job.partition("/")[2])
        self._note(ref.group or "", ref.cell or 0, (ref.cell or 0) + 1)

    def _note(self, group: str, start: int, stop: int) -> None:
        if followed := range(start, min(stop, self._followed.get(group, 0))):
            self._jobs.setdefault(group, set()).update(followed)

    def snapshot(self) -> str:
        return self._message("snapshot", {name: [(0, stop)] for name, stop in self._followed.items()})

    def change(self) -> str | None:
        if not (self._changed or self._jobs):
            return None
        jobs, self._jobs, self._changed = self._jobs, {}, False
        return self._message("change", {name: _ranges(jobs[name]) for name in self._followed if name in jobs})

    def _message(self, kind: str, jobs: dict[str, Ranges]) -> str:
        moment = self._gateway.present()
        experiment = moment.experiment(self._ref.experiment)
        spans: list[Span] = [
            (experiment.groups[name], *span) for name, ranges in jobs.items() for span in ranges
        ]
        rendered = list(experiments.render(moment, self._actor, experiment, spans))
        view = experiments.with_jobs(moment, experiment, self._ref, experiment.groups.values(), rendered)
        return text_of({"type": kind, "position": moment.state.position, "experiment": view})


def _ranges(members: set[int]) -> Ranges:
    indices = Indices()
    for index in sorted(members):
        indices.add(index, index + 1)
    return indices.ranges()
