"""The cluster at one instant, present or past. All queries read a `ClusterView`, so live and past answers agree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from rota.api.problems import Problem
from rota.api.queries.forecasts import Forecasts
from rota.api.stores.history import HistoryStore
from rota.projections.history import AttemptRecord, History
from rota.projections.live.experiment import Experiment, Group
from rota.projections.live.state import State
from rota.projections.views import Reported, group_state
from rota.schemas.base.ids import JOB_OUTCOMES, Ref
from rota.schemas.base.units import quote
from rota.schemas.messages.samples import Latest
from rota.schemas.spec.search import BEST_SUFFIX

_NAMES_SHOWN = 8


class ReadingSource(Protocol):
    """The resource readings that a view needs, either live or from the past."""

    @property
    def latest(self) -> Mapping[str, Latest]: ...

    def reported(self, job: str) -> Reported | None: ...


@dataclass(frozen=True, slots=True)
class ClusterView:
    """The cluster's state, history and readings at one instant.

    A view of the live state is not a copy. Do not keep it across an await.
    """

    state: State
    history: History
    store: Callable[[], HistoryStore]
    readings: ReadingSource
    forecasts: Forecasts
    now: float

    def experiment(self, number: int) -> Experiment:
        """The live experiment, or else one rebuilt from its archive. Raises 404 if it did not exist yet."""
        if live := self.state.experiments.get(number):
            return live
        if archived := self.store().archived(number, self.state.position):
            return archived
        raise Problem(404, f"Experiment {number} had not been submitted by then; give a later time.")

    def attempts(self, group: Group, start: int, stop: int) -> dict[int, list[AttemptRecord]]:
        """The attempts, oldest first, of each job in an index range. Jobs without attempts are left out."""
        found: dict[int, list[AttemptRecord]] = {}
        for record in self.store().attempts(group.experiment, group.name, start, stop, self.state.position):
            found.setdefault(record.index, []).append(record)
        for low, high in group.jobs["placed"].within(start, stop) if "placed" in group.jobs else ():
            for index in range(low, high):
                if under_way := self.history.open.get(group.ref(index)):
                    found.setdefault(index, []).append(under_way)
        return found


def find_group(experiment: Experiment, ref: Ref) -> Group:
    """The group that `ref` names, or that its job is in. Raises 404 if there is no such group or job."""
    group = experiment.groups.get(ref.group or "")
    if group is None:
        names = [name for name, _ in zip(experiment.groups, range(_NAMES_SHOWN), strict=False)]
        more = " and more" if len(experiment.groups) > len(names) else ""
        raise Problem(
            404,
            f"Experiment {experiment.id} has no job {quote(ref.job or '')}; it has {', '.join(names)}{more}.",
        )
    if ref.cell is not None and not group.spec.grid:
        raise Problem(404, f"{experiment.id}/{group.name} is not a grid; leave out the .{ref.cell}.")
    if ref.cell is not None and ref.cell >= group.size:
        raise Problem(
            404, f"There is no job {ref}; they run from {group.ref(0)} to {group.ref(group.size - 1)}."
        )
    return group


def ranked_group(experiment: Experiment, ref: Ref) -> Group | None:
    """The group whose best job `ref` names, or None if it names something else. Raises 404 if it has no objective."""
    name = ref.group or ""
    if name in experiment.groups or not name.endswith(BEST_SUFFIX):
        return None
    group = find_group(experiment, Ref(ref.experiment, name.removesuffix(BEST_SUFFIX)))
    if group.trials is None:
        raise Problem(
            404, f"{ref.experiment}/{group.name} has no `minimize` or `maximize`, so no job is its best."
        )
    return group


def resolve_best(view: ClusterView, ref: Ref) -> Ref:
    if (group := ranked_group(view.experiment(ref.experiment), ref)) is None:
        return ref
    if group.trials is None or group.trials.best is None:
        name = f"{ref.experiment}/{group.name}"
        raise Problem(
            404, f"No job of {name} has succeeded with a score yet; `rota results {name}` lists them."
        )
    return Ref(ref.experiment, group.name, group.trials.best)


def select(experiment: Experiment, ref: Ref) -> list[tuple[Group, int, int]]:
    """The jobs that a reference names, as a range in each of its groups."""
    if ref.group is None:
        return [(group, 0, group.size) for group in experiment.groups.values()]
    group = find_group(experiment, ref)
    return [(group, 0, group.size) if ref.cell is None else (group, ref.cell, ref.cell + 1)]


def covers(ref: Ref, job: str) -> bool:
    """Whether `ref` includes a job, which is given by its full reference, such as `42/train.3`."""
    own = str(ref)
    if ref.group is None:
        return job.startswith(f"{own}/")
    head, _, index = job.rpartition(".")
    return job == own or (ref.cell is None and head == own and index.isdigit())


def ending(experiment: Experiment, ref: Ref) -> str | None:
    """The final state of the experiment, grid or job that `ref` names, or None if it has not ended."""
    if ref.group is None:
        return experiment.outcome
    group = find_group(experiment, ref)
    if single_job(experiment, ref):
        return phase if (phase := group.phase(ref.cell or 0)) in JOB_OUTCOMES else None
    return None if group.unfinished else group_state(group, {})


def single_job(experiment: Experiment, ref: Ref) -> tuple[Group, int] | None:
    """The group and index of the job that `ref` names, or None if it names an experiment or a whole grid."""
    group = find_group(experiment, ref) if ref.group else None
    return (group, ref.cell or 0) if group and (ref.cell is not None or not group.spec.grid) else None


def require_single_job(experiment: Experiment, ref: Ref) -> tuple[Group, int]:
    if job := single_job(experiment, ref):
        return job
    raise Problem(422, f"{ref} is a grid; name one of its jobs, such as {ref}.0.")
