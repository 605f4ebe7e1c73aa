"""The jobs that a command names."""

from collections.abc import Generator, Iterator
from typing import NamedTuple

from rota.projections.live.experiment import PREFETCHED, WAITING, Attempt, Experiment, Group, Phase
from rota.projections.live.state import State
from rota.scheduler.lifecycle import prefetch
from rota.schemas.base import indices
from rota.schemas.base.ids import Ref
from rota.schemas.base.indices import Ranges
from rota.schemas.base.units import plural
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.spec.policy import Actor


class Target(NamedTuple):
    """The jobs that a reference names."""

    ref: Ref
    experiment: Experiment
    groups: list[Group]

    def jobs(self, phases: tuple[Phase, ...]) -> list[tuple[Group, Ranges]]:
        return [(group, found) for group in self.groups if (found := group.select(phases, self.ref.cell))]

    def attempts(self, state: State) -> Iterator[Attempt]:
        for group, ranges in self.jobs(("placed",)):
            for start, stop in ranges:
                yield from (state.attempts[group.ref(index)] for index in range(start, stop))

    def signal_prefetched(
        self, state: State, action: prefetch.Action, actor: Actor, now: float
    ) -> Generator[Fact, None, int]:
        """Gives the number of jobs."""
        found = self.jobs(prefetch.CHANGED_BY[action])
        for group, ranges in found:
            yield from prefetch.signal(state, group, ranges, action, actor.user, now)
        return sum(indices.count(ranges) for _, ranges in found)

    @property
    def ended(self) -> bool:
        return not self.jobs((*WAITING, *PREFETCHED, "placed"))

    def done(self, verb: str, jobs: int) -> Outcome:
        what = str(self.ref) if jobs == 1 and self.ref.group else f"{plural(jobs, 'job')} of {self.ref}"
        return Outcome("done", f"{verb} {what}.", self.experiment.id, jobs)

    def unchanged(self, message: str) -> Outcome:
        return Outcome("done", message, self.experiment.id)
