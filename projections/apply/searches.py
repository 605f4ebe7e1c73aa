"""The effects of facts about searches, and the scores of groups that have an objective."""

from rota.projections.apply.table import effect
from rota.projections.live.experiment import Group
from rota.projections.live.state import BrokenInvariant, State
from rota.projections.live.transitions import add_jobs, move, reopen
from rota.schemas.base.indices import Indices, Ranges
from rota.schemas.journal import facts
from rota.schemas.spec.search import Trials

MAX_OTHER_METRICS = 20


@effect
def suggested(state: State, fact: facts.TrialSuggested) -> None:
    experiment = state.experiments[fact.experiment]
    group = experiment.groups[fact.group]
    if group.trials is None or fact.index in group.trials.params:
        raise BrokenInvariant(f"{group.ref(fact.index)} was sampled twice, or is no trial")
    group.trials.params[fact.index] = fact.params
    if group.phase(fact.index) == "unsampled":
        move(state, experiment, group, fact.indices, "queued")


@effect
def pruned(state: State, fact: facts.TrialPruned) -> None:
    attempt = state.attempts[fact.job]
    if (trials := state.group_of(attempt).trials) is None:
        raise BrokenInvariant(f"{fact.job} was pruned, and is no trial")
    trials.pruned[attempt.index] = fact.step


@effect
def extended(state: State, fact: facts.SearchExtended) -> None:
    experiment = state.experiments[fact.experiment]
    add_jobs(state, experiment, experiment.groups[fact.group], fact.trials)
    reopen(state, experiment, fact.at)


def record_metrics(
    group: Group, trials: Trials, index: int, fact: facts.RankEnded | facts.RankAmended
) -> None:
    """Take a job's score from a rank that has ended. In a gang, rank 0's value replaces any other's."""
    metric = group.spec.objective.metric if group.spec.objective else ""
    if metric in fact.metrics and (fact.rank == 0 or index not in trials.scores):
        trials.scores[index] = fact.metrics[metric]
    if metric in fact.metrics or (isinstance(fact, facts.RankEnded) and metric in fact.not_finite):
        trials.is_reported, trials.other_metrics = True, []
    elif not trials.is_reported:
        trials.other_metrics = sorted({*trials.other_metrics, *fact.metrics})[:MAX_OTHER_METRICS]


def record_success(group: Group, trials: Trials, index: int) -> None:
    trials.best = group.best_of([index] if trials.best is None else [index, trials.best])


def forget_scores(group: Group, trials: Trials, ranges: Ranges) -> None:
    """Drop the results of jobs that are to run again. A trial keeps its parameters."""
    members = Indices.of(ranges)
    trials.scores = {index: score for index, score in trials.scores.items() if index not in members}
    trials.pruned = {index: step for index, step in trials.pruned.items() if index not in members}
    trials.best = group.best_of(group.jobs.get("succeeded", ()))
