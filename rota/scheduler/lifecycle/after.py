"""The `after` key: dependencies on other experiments.

When such a dependency ends or is retried, a `DependencyChanged` fact records that in the experiment that waits.
"""

from collections.abc import Iterator, Mapping

from rota.projections.live.experiment import PREFETCHED, WAITING, Dependency, Experiment
from rota.projections.live.state import State
from rota.scheduler.lifecycle import dependencies
from rota.schemas.base.ids import JOB_OUTCOMES, JobOutcome, Ref
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact


def exists(experiment: Experiment, ref: Ref) -> bool:
    if ref.group is None:
        return True
    group = experiment.groups.get(ref.group)
    return group is not None and (ref.cell is None or (bool(group.spec.grid) and ref.cell < group.size))


def outcome_of(experiment: Experiment, ref: Ref) -> JobOutcome | None:
    """The outcome of the jobs that `ref` names, or None if some are unfinished.

    A job that was skipped because of a failure upstream counts as failed.
    """
    if ref.group is None:
        return experiment.outcome
    group = experiment.groups[ref.group]
    phases = set(group.outcomes) if ref.cell is None else {group.phase(ref.cell)}
    if not phases.issubset(JOB_OUTCOMES):
        return None
    skipped = "skipped" in phases and group.spec.when == "success"
    if "failed" in phases or (
        skipped and ("failed" in group.jobs or dependencies.follows_failure(experiment, group))
    ):
        return "failed"
    return "cancelled" if "cancelled" in phases else "skipped" if "skipped" in phases else "succeeded"


def _current_outcome(dependency: Dependency, awaited: Experiment, ref: Ref) -> JobOutcome | None:
    """Like `outcome_of`, except that a dependency on the start of jobs is met for good once none of them waits."""
    if not dependency.on_start:
        return outcome_of(awaited, ref)
    groups = awaited.groups.values() if ref.group is None else [awaited.groups[ref.group]]
    waits = any(group.select((*WAITING, *PREFETCHED), ref.cell) for group in groups)
    return dependency.outcome or (None if waits else "succeeded")


def refresh(
    state: State, experiment: Experiment, ended: Mapping[str, JobOutcome], now: float
) -> Iterator[Fact]:
    """Bring an experiment's `after` dependencies up to date. The caller must then call `resolve_dependencies`.

    `ended` gives the outcomes of references into archived experiments.
    """
    for text, dependency in experiment.after.items():
        ref = Ref.parse(text)
        live = state.experiments.get(ref.experiment)
        outcome = _current_outcome(dependency, live, ref) if live else ended.get(text, dependency.outcome)
        yield from record(experiment, text, outcome, now)


def record(experiment: Experiment, ref: str, outcome: JobOutcome | None, now: float) -> Iterator[Fact]:
    dependency = experiment.after[ref]
    if outcome != dependency.outcome:
        yield facts.DependencyChanged(now, experiment.id, ref, outcome)
        for name in dependency.groups:
            yield from dependencies.block(experiment.groups[name], now)


def follow_changes(state: State, now: float) -> Iterator[Fact]:
    """Queue, skip or block the jobs whose `after` dependencies have ended or been retried.

    Call this before archiving, since the outcome of an archived experiment can no longer be read.
    """
    while state.changed_dependencies:
        ref, _ = state.changed_dependencies.popitem()
        if (awaited := state.experiments.get(ref.experiment)) is None:
            continue
        text, outcome = str(ref), outcome_of(awaited, ref)
        for experiment in [state.experiments[number] for number in state.dependants[ref.experiment][ref]]:
            dependency = experiment.after[text]
            current = _current_outcome(dependency, awaited, ref) if dependency.on_start else outcome
            if dependency.outcome != current:
                yield from record(experiment, text, current, now)
                yield from dependencies.resolve_dependencies(
                    experiment, map(experiment.groups.__getitem__, dependency.groups), now
                )
