"""Replays the journal's external inputs (submissions, commands and node changes) into a simulation.

A simulated job may be in another phase than the real one was, so each input is adapted to the simulated state.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from rota.projections.live.experiment import RETRYABLE, WAITING, Ending, Experiment, Group, Phase
from rota.scheduler.commands import retry
from rota.scheduler.commands import submit as admission
from rota.scheduler.lifecycle import after, attempts, dependencies
from rota.scheduler.simulator.changes import Changes
from rota.scheduler.simulator.clock import Simulation
from rota.schemas.base.ids import Ref
from rota.schemas.base.indices import Ranges
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.messages import commands
from rota.schemas.spec import sharing
from rota.schemas.spec.policy import Actor

_NODE_CHANGES = (
    facts.NodeJoined,
    facts.NodeChanged,
    facts.NodeUnreachable,
    facts.NodeLost,
    facts.NodeReturned,
    facts.NodeDraining,
    facts.NodeUndrained,
    facts.NodeRemoved,
    facts.MaintenanceScheduled,
    facts.MaintenanceCancelled,
)
_OTHER_INPUTS = (
    facts.PolicySet,
    facts.ExperimentSubmitted,
    facts.ExperimentCancelled,
    facts.ExperimentHeld,
    facts.ExperimentReleased,
    facts.ExperimentArchived,
    facts.ExperimentRecalled,
    facts.PrioritySet,
    facts.TimeLimitSet,
    facts.GroupLimited,
    facts.DependencyChanged,
    facts.JobPaused,
    facts.JobUnpaused,
    facts.JobRetried,
    facts.SearchExtended,
)


class ExternalInputs:
    """Picks the facts that came from outside the scheduler, and applies their equivalents to the simulation."""

    def __init__(self, simulation: Simulation, changes: Changes) -> None:
        self._simulation = simulation
        self._state = simulation.state
        self._changes = changes
        self._retries: dict[tuple[int, str], list[facts.JobRetried]] = {}
        """Retries of jobs that have not yet ended in the simulation. Each is applied when its jobs end."""
        self._due: dict[tuple[int, str], None] = {}
        self._unresolved: dict[int, list[Group]] = {}
        """Groups that a command changed.

        As on a live cluster, their dependants are resolved only after its last fact.
        """

    def begin(self) -> None:
        state, now, record = self._state, self._simulation.now, self._simulation.record
        for name in sorted(self._changes.removed & state.nodes.keys()):
            record(self._change_node(facts.NodeRemoved(now, name, "")))
        record(self._changes.facts(state, now))

    def concerns(self, fact: Fact) -> bool:
        if isinstance(fact, _NODE_CHANGES):
            return fact.node not in self._changes.removed
        return isinstance(fact, _OTHER_INPUTS) or (
            isinstance(fact, facts.JobEnded) and fact.actor is not None
        )

    def handle(self, fact: Fact) -> None:
        self._simulation.record(self._decide(fact))

    def observe(self, fact: Fact) -> None:
        if isinstance(fact, facts.JobEnded) and (fact.experiment, fact.group) in self._retries:
            self._due[fact.experiment, fact.group] = None

    def resolve_dependencies(self) -> None:
        due, self._due = self._due, {}
        for key in due:
            for asked in self._retries.pop(key, ()):
                self.handle(replace(asked, at=self._simulation.now))
        unresolved, self._unresolved = self._unresolved, {}
        for number, groups in unresolved.items():
            self._simulation.record(
                dependencies.resolve_dependencies(
                    self._state.experiments[number], groups, self._simulation.now
                )
            )
        if self._due:
            self.resolve_dependencies()

    def _decide(self, fact: Fact) -> Iterator[Fact]:
        state = self._state
        if isinstance(fact, _NODE_CHANGES):
            yield from self._change_node(fact)
        elif isinstance(fact, facts.PolicySet):
            yield replace(fact, policy=self._changes.policies.over(fact.scope, fact.policy))
        elif isinstance(fact, facts.ExperimentSubmitted):
            # Keep the real experiment ids, even if a changed policy refused the previous submission.
            state.last_experiment = fact.experiment - 1
            # Assume that archived experiments succeeded. If one did not, the next `DependencyChanged` corrects that.
            awaited = (ref for group in sharing.expand(fact.spec).groups.values() for ref in group.awaited)
            submit = commands.Submit(fact.spec, ended=dict.fromkeys(awaited, "succeeded"))
            yield from admission.submit(state, Actor(fact.user, "admin"), submit, fact.at)
        elif isinstance(fact, facts.ExperimentRecalled):
            yield from [] if fact.experiment in state.experiments else [fact]
        elif isinstance(fact, facts.ExperimentFact) and (
            experiment := state.experiments.get(fact.experiment)
        ):
            if isinstance(fact, facts.GroupLimited):
                yield fact
            elif isinstance(fact, facts.SearchExtended):
                yield fact
                self._unresolved.setdefault(experiment.id, []).append(experiment.groups[fact.group])
            elif isinstance(fact, facts.JobsFact):
                yield from self._change_jobs(fact, experiment, experiment.groups[fact.group])
            elif isinstance(fact, facts.DependencyChanged):
                if Ref.parse(fact.after).experiment not in state.experiments:
                    yield from after.record(experiment, fact.after, fact.state, fact.at)
                    groups = [experiment.groups[name] for name in experiment.after[fact.after].groups]
                    for group in groups:
                        if fact.state != "succeeded" and (queued := group.select(("queued",))):
                            yield facts.JobBlocked(fact.at, experiment.id, group.name, queued)
                    self._unresolved.setdefault(experiment.id, []).extend(groups)
            elif isinstance(fact, facts.ExperimentArchived) == (experiment.outcome is not None):
                # Archive an experiment only if it has ended in the simulation too. Apply other changes only if it has
                # not.
                yield fact

    def _change_node(self, fact: facts.NodeFact) -> Iterator[Fact]:
        node = self._state.nodes.get(fact.node)
        if node and isinstance(fact, facts.MaintenanceCancelled) and node.window_at(fact.starts_at) is None:
            return  # the simulation's timers are exact, so the window may just have ended
        new_incarnation = node and isinstance(fact, facts.NodeJoined) and fact.incarnation != node.incarnation
        if node and (new_incarnation or isinstance(fact, facts.NodeLost | facts.NodeRemoved)):
            yield from attempts.lose_ranks(self._state, node, "its node went away", fact.at)
        if isinstance(fact, _NODE_CHANGES):
            yield fact
        if node and isinstance(fact, facts.NodeDraining) and not node.ranks:
            yield facts.NodeDrained(fact.at, node.name)

    def _change_jobs(self, fact: facts.JobsFact, experiment: Experiment, group: Group) -> Iterator[Fact]:
        phases: tuple[Phase, ...] = WAITING
        if isinstance(fact, facts.JobPaused):
            phases = ("blocked", "queued", "deferred")
        elif isinstance(fact, facts.JobUnpaused):
            phases = ("paused",)
        elif isinstance(fact, facts.JobRetried):
            phases = (*RETRYABLE, "succeeded") if fact.attempts else RETRYABLE
            if later := _among(group, (*WAITING, "placed"), fact.indices):
                self._retries.setdefault((experiment.id, group.name), []).append(replace(fact, indices=later))
        elif isinstance(fact, facts.JobEnded):
            for start, stop in _among(group, ("placed",), fact.indices):
                for attempt in [self._state.attempts[group.ref(index)] for index in range(start, stop)]:
                    yield from attempts.stop(self._state, attempt, Ending("cancelled", None, ""), fact.at)
        if not (indices := _among(group, phases, fact.indices)):
            return
        if isinstance(fact, facts.JobRetried):
            yield retry.retried(group, indices, fact.actor, {}, fact.at)
        elif isinstance(fact, facts.JobPaused | facts.JobUnpaused | facts.JobEnded):
            yield replace(fact, indices=indices)
        self._unresolved.setdefault(experiment.id, []).append(group)


def _among(group: Group, phases: tuple[Phase, ...], ranges: Ranges) -> Ranges:
    sets = [group.jobs[phase] for phase in phases if phase in group.jobs]
    return sorted(span for members in sets for start, stop in ranges for span in members.within(start, stop))
