"""Experiments enter the live state from a submission or an archive, and leave it as an archive."""

from copy import deepcopy

from msgspec.structs import replace

from rota.projections.live.experiment import Dependency, Experiment, Group, Phase, shown_as
from rota.projections.live.state import BrokenInvariant
from rota.projections.live.transitions import set_outcome
from rota.schemas.base.ids import JOB_OUTCOMES, JobState
from rota.schemas.base.indices import Indices
from rota.schemas.spec import sharing
from rota.schemas.spec.archive import Archive, ArchivedGroup
from rota.schemas.spec.experiment import ExperimentSpec
from rota.schemas.spec.search import Trials


def submitted(id: int, user: str, spec: ExperimentSpec, at: float) -> Experiment:
    spec = sharing.expand(
        spec
    )  # a copy, so a later change of time limit does not alter the submission's fact
    groups, after = {}, dict[str, Dependency]()
    for order, (name, group_spec) in enumerate(spec.groups.items()):
        size, awaited = group_spec.size, group_spec.awaited
        for ref in awaited:
            on_start = group_spec.after_conditions.get(ref) == "started"
            after.setdefault(ref, Dependency([], on_start=on_start)).groups.append(name)
        ready: Phase = "unsampled" if group_spec.search else "queued"
        phase: Phase = "blocked" if group_spec.needs or awaited else ready
        groups[name] = Group(
            id,
            name,
            order,
            group_spec,
            size,
            group_spec.priority,
            jobs={phase: Indices([0, size], size)},
            unfinished=size,
            unfinished_needs=len(group_spec.needs),
            queued_at=at,
            unfinished_after=len(awaited),
            trials=Trials() if group_spec.objective else None,
        )
    for group in groups.values():
        for need in group.spec.needs:
            groups[need].dependants.append(group.name)
    experiment = Experiment(id, user, spec, at, groups, _count(groups), unfinished=len(groups), after=after)
    experiment.has_objective = any(group.trials for group in groups.values())
    return experiment


def archive(experiment: Experiment) -> Archive:
    if experiment.outcome is None or experiment.ended_at is None:
        raise BrokenInvariant(f"experiment {experiment.id} has not ended, so it cannot be archived")
    groups = {
        name: ArchivedGroup(
            group.priority,
            {outcome: group.jobs[outcome].ranges() for outcome in JOB_OUTCOMES if outcome in group.jobs},
            group.tried,
            {attempts: members.ranges() for attempts, members in group.past_attempts.items()},
            group.time_limits,
            group.trials,
            group.locks,
        )
        for name, group in experiment.groups.items()
    }
    return Archive(
        experiment.id,
        experiment.user,
        sharing.strip(experiment.spec),
        experiment.submitted_at,
        experiment.started_at,
        experiment.ended_at,
        experiment.outcome,
        groups,
        list(experiment.nodes),
        experiment.left_outputs,
        experiment.only_incarnation,
        experiment.knows_attempts,
        {ref: each.outcome for ref, each in experiment.after.items() if each.outcome},
    )


def recall(stored: Archive) -> Experiment:
    experiment = submitted(stored.id, stored.user, stored.spec, stored.submitted_at)
    for name, group in experiment.groups.items():
        archived = stored.groups[name]
        group.priority, group.unfinished, group.unfinished_needs = archived.priority, 0, 0
        # Copies, because the fact that holds the archive may be encoded after the state has moved on.
        group.tried = {index: replace(tries) for index, tries in archived.tried.items()}
        group.jobs = {outcome: Indices.of(ranges) for outcome, ranges in archived.jobs.items()}
        group.past_attempts = {
            number: Indices.of(ranges) for number, ranges in archived.past_attempts.items()
        }
        group.time_limits = dict(archived.time_limits)
        group.trials, group.locks = deepcopy(archived.trials), dict(archived.locks)
    for ref, outcome in stored.after.items():
        set_outcome(experiment, ref, outcome)
    return replace(
        experiment,
        counts=_count(experiment.groups),
        unfinished=0,
        started_at=stored.started_at,
        ended_at=stored.ended_at,
        outcome=stored.outcome,
        nodes=dict.fromkeys(stored.nodes),
        left_outputs=stored.left_outputs,
        only_incarnation=stored.only_incarnation,
        knows_attempts=stored.knows_attempts,
    )


def _count(groups: dict[str, Group]) -> dict[JobState, int]:
    counts: dict[JobState, int] = {}
    for group in groups.values():
        for phase, members in group.jobs.items():
            shown = shown_as(phase)
            counts[shown] = counts.get(shown, 0) + members.size
    return counts
