"""The jobs that a command names: finding them, and checking that the caller may change them."""

from collections.abc import Callable, Generator, Iterator
from difflib import get_close_matches
from typing import NamedTuple, TypeVar

from rota.projections.live import archive
from rota.projections.live.experiment import UNFINISHED, Attempt, Experiment, Group, Phase, job_state
from rota.projections.live.state import State
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.registry import Handler, register
from rota.scheduler.lifecycle import prefetch
from rota.schemas.base import indices
from rota.schemas.base.ids import JobState, Ref
from rota.schemas.base.indices import Ranges
from rota.schemas.base.units import plural
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.messages.commands import Command, JobsAction
from rota.schemas.spec.policy import Actor


class Target(NamedTuple):
    """The experiment, groups and jobs that a reference such as `42` or `42/train.3` names."""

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
        """Forward a cancel, pause or unpause to the nodes that have prefetched these jobs. Returns how many jobs."""
        found = self.jobs(prefetch.CHANGED_BY[action])
        for group, ranges in found:
            yield from prefetch.signal(state, group, ranges, action, actor.user, now)
        return sum(indices.count(ranges) for _, ranges in found)

    def state_of_job(self, state: State) -> JobState:
        """The state of the target, which must be a single job."""
        return job_state(self.groups[0], self.ref.cell or 0, state.attempts)

    @property
    def ended(self) -> bool:
        return not self.jobs(UNFINISHED)

    def done(self, verb: str, jobs: int) -> Outcome:
        what = str(self.ref) if jobs == 1 and self.ref.group else f"{plural(jobs, 'job')} of {self.ref}"
        return Outcome("done", f"{verb} {what}.", self.experiment.id, jobs)

    def unchanged(self, message: str) -> Outcome:
        return Outcome("done", message, self.experiment.id)


J = TypeVar("J", bound=JobsAction)
TargetDecider = Callable[[State, Command, J, Target, float], Decision]


def for_owner(function: TargetDecider[J]) -> TargetDecider[J]:
    """Register a command for the owner of the jobs that it names, or an admin. The handler gets those jobs."""

    def checked(state: State, command: Command, action: J, now: float) -> Decision:
        actor = command.actor
        target = _find(state, actor, action)
        if isinstance(target, Outcome):
            return target
        owner = target.experiment.user
        if actor.owns(owner, target.experiment.spec.project):
            return (yield from function(state, command, action, target, now))
        if actor.role == "viewer":
            return Outcome("forbidden", "A viewer's token changes nothing; ask an admin for a member's.")
        return Outcome(
            "forbidden", f"Only {owner} or an admin may change or enter {target.ref}; ask one of them."
        )

    register(function, Handler("owner", checked))
    return function


def _find(state: State, actor: Actor, action: JobsAction) -> Target | Outcome:
    ref = Ref.of(action.experiment, action.job)
    experiment = state.experiments.get(ref.experiment)
    if experiment is None and action.archive is not None:
        experiment = archive.recall(action.archive)
    if experiment is None and ref.experiment <= state.last_experiment:
        return Outcome("conflict", f"Experiment {ref.experiment} has just been archived: try again.")
    if experiment is None or not actor.sees(experiment.spec.project):
        return Outcome("not_found", f"There is no experiment {ref.experiment}: `rota ls` lists them.")
    if ref.group is None:
        return Target(ref, experiment, list(experiment.groups.values()))
    group = experiment.groups.get(ref.group)
    if group is None:
        near = get_close_matches(ref.group, list(experiment.groups)[:1000], n=1)
        fix = f"did you mean {near[0]}?" if near else f"`rota show {ref.experiment}` lists its jobs."
        return Outcome("not_found", f"Experiment {ref.experiment} has no job {ref.group}: {fix}")
    if ref.cell is not None and (not group.spec.grid or ref.cell >= group.size):
        return Outcome(
            "not_found", f"There is no job {ref}: the last of its name is {group.ref(group.size - 1)}."
        )
    return Target(ref, experiment, [group])
