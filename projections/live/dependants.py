"""The reverse index of `after` dependencies, so that an experiment's or job's end finds those that wait for it."""

from rota.projections.live.experiment import Experiment, Group
from rota.projections.live.state import State
from rota.schemas.base.ids import Ref
from rota.schemas.base.indices import Ranges


def add(state: State, experiment: Experiment) -> None:
    for ref in map(Ref.parse, experiment.after):
        state.dependants.setdefault(ref.experiment, {}).setdefault(ref, {})[experiment.id] = None
        state.changed_dependencies[ref] = None


def remove(state: State, experiment: Experiment) -> None:
    for ref in map(Ref.parse, experiment.after):
        refs = state.dependants[ref.experiment]
        del refs[ref][experiment.id]
        if not refs[ref]:
            del refs[ref]
            state.changed_dependencies.pop(ref, None)
        if not refs:
            del state.dependants[ref.experiment]


def record_change(state: State, experiment: int) -> None:
    for ref in state.dependants.get(experiment, ()):
        state.changed_dependencies[ref] = None


def record_ended_jobs(state: State, group: Group, indices: Ranges) -> None:
    for ref in state.dependants.get(group.experiment, ()):
        if ref.group == group.name and (
            not group.unfinished if ref.cell is None else any(a <= ref.cell < b for a, b in indices)
        ):
            state.changed_dependencies[ref] = None


def record_placed_job(state: State, group: Group, index: int) -> None:
    """Note the references that the start of this job may have met, with the condition `started`."""
    for ref in state.dependants.get(group.experiment, ()):
        if ref.group in (None, group.name) and (
            "queued" not in group.jobs if ref.cell is None else ref.cell == index
        ):
            state.changed_dependencies[ref] = None
