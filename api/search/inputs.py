"""What a worker process is told about a search. All of it comes from the journal, so any gateway can continue."""

from pathlib import Path
from typing import Literal, NamedTuple

from rota.projections.live.experiment import Experiment, Group
from rota.projections.live.state import State
from rota.schemas.spec.search import Objective, Search

MAX_COMPARED_TRIALS = 200
"""How many of the latest ended trials a pruner compares a running one with."""

Status = Literal["complete", "pruned", "failed", "unfinished"]


class PastTrial(NamedTuple):
    """A sampled trial, with its score and the step at which it was pruned, where it has them."""

    params: dict[str, str]
    status: Status
    score: float | None
    step: int | None


class SamplingInput(NamedTuple):
    """All that decides the parameters of the trial with the index `trial`."""

    search: Search
    objective: Objective
    seed: int
    trial: int
    trials: list[PastTrial]


class Run(NamedTuple):
    """The last attempt of a trial, whose curve a pruner reads."""

    job: str
    attempt: int
    status: Status


class PruningInput(NamedTuple):
    """The trials that a pruner compares, ended ones first, and the database that has their curves."""

    search: Search
    objective: Objective
    series: Path
    runs: list[Run]


def for_sampling(experiment: Experiment, group: Group, index: int) -> SamplingInput:
    search, objective, trials = group.spec.search, group.spec.objective, group.trials
    if search is None or objective is None or trials is None:
        raise TypeError(f"{group.name} is not a search")
    seed = round(experiment.submitted_at * 1e6) + group.order if search.seed is None else search.seed
    past = [
        PastTrial(params, status, trials.scores.get(number), trials.pruned.get(number))
        for number, params in sorted(trials.params.items())
        if (status := _status(group, number))
    ]
    return SamplingInput(search, objective, seed, index, past)


def for_pruning(state: State, group: Group, series: Path) -> PruningInput:
    if group.spec.search is None or group.spec.objective is None:
        raise TypeError(f"{group.name} is not a search")
    ended = list(group.jobs.get("succeeded", ()))
    # Pruned trials must not crowd out the complete ones, which are all that the median rule compares with.
    latest = [
        index
        for status in ("complete", "pruned")
        for index in [each for each in ended if _status(group, each) == status][-MAX_COMPARED_TRIALS:]
    ]
    runs = [
        Run(group.ref(index), max(1, group.next_attempt(index) - 1), _status(group, index) or "complete")
        for index in sorted(latest)
    ]
    attempts = (state.attempts[group.ref(index)] for index in group.jobs.get("placed", ()))
    runs += [Run(each.job, each.number, "unfinished") for each in attempts if each.state == "running"]
    return PruningInput(group.spec.search, group.spec.objective, series, runs)


def _status(group: Group, index: int) -> Status | None:
    """None for a trial that was cancelled or skipped, which says nothing about its parameters."""
    phase = group.phase(index)
    if phase == "succeeded":
        return "pruned" if group.trials and index in group.trials.pruned else "complete"
    return "failed" if phase == "failed" else None if phase in ("cancelled", "skipped") else "unfinished"
