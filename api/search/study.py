"""Ask Optuna for a trial's parameters, or which trials to prune. Each call builds its study anew.

This module is imported only in worker processes, since Optuna and NumPy are large and slow to load.
"""

import hashlib
import math
import warnings
from contextlib import closing
from typing import Any

import optuna
from optuna import distributions
from optuna.trial import FrozenTrial, TrialState, create_trial

from rota.api.search.inputs import PastTrial, PruningInput, Run, SamplingInput
from rota.api.stores.series import SeriesStore
from rota.schemas.spec.search import Choices, Distribution, Floats, Integers, Pruning

HALVING_FACTOR = 4
"""Successive halving keeps one trial in this many at each rung, and each rung's step is this many times the last."""

Curve = dict[int, float]
"""The objective's value at each step."""

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)


def suggest(given: SamplingInput) -> dict[str, str]:
    space = given.search.space
    seed = int.from_bytes(hashlib.sha256(f"{given.seed} {given.trial}".encode()).digest()[:4])
    is_random = given.search.sampler == "random"
    sampler = (optuna.samplers.RandomSampler if is_random else optuna.samplers.TPESampler)(seed=seed)
    study = optuna.create_study(sampler=sampler)
    converted = {name: _distribution(each) for name, each in space.items()}
    if not is_random:
        study.add_trials(_frozen(given, trial, converted) for trial in given.trials)
    values = study.ask(converted).params
    return {name: _text(each, values[name]) for name, each in space.items()}


def to_prune(given: PruningInput) -> list[tuple[Run, int, float]]:
    """The running trials that should stop, each with its last step and its score there."""
    rule = given.search.prune or Pruning()
    with closing(SeriesStore.reading(given.series)) as series:
        curves = {run: _read_curve(series, run, given.objective.metric) for run in given.runs}
    losses = {
        run: {step: given.objective.loss(score) for step, score in curve.items()}
        for run, curve in curves.items()
        if curve
    }
    judged = (_by_median if rule.pruner == "median" else _by_halving)(losses, rule.first_step)
    return [(run, max(curves[run]), curves[run][max(curves[run])]) for run in judged]


def _by_median(losses: dict[Run, Curve], first_step: int) -> list[Run]:
    """The running trials whose best value so far is worse than the complete trials' median at the same step."""
    running = {run: curve for run, curve in losses.items() if run.status == "unfinished"}
    steps = {max(curve) for curve in running.values()}
    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_warmup_steps=first_step))
    study.add_trials(
        create_trial(
            value=curve[max(curve)], intermediate_values={at: curve[at] for at in steps & curve.keys()}
        )
        for run, curve in losses.items()
        if run.status == "complete"
    )
    return [run for run, curve in running.items() if _judge(study, {max(curve): min(curve.values())})]


def _by_halving(losses: dict[Run, Curve], first_step: int) -> list[Run]:
    """The running trials that were not among the best at some rung. Each trial is replayed rung by rung."""
    first = max(1, first_step)
    study = optuna.create_study(pruner=optuna.pruners.SuccessiveHalvingPruner(first, HALVING_FACTOR))
    found = []
    for run, curve in losses.items():
        rung, at_rungs = first, {}
        while reached := [step for step in curve if step >= rung]:
            at_rungs[min(reached)] = curve[min(reached)]
            rung *= HALVING_FACTOR
        if _judge(study, at_rungs) and run.status == "unfinished":
            found.append(run)
    return found


def _judge(study: optuna.Study, curve: Curve) -> bool:
    """Add a running trial with these values, and say whether the study's pruner stops it at any of them."""
    trial = study.ask()
    for step, value in curve.items():
        trial.report(value, step)
        if trial.should_prune():
            return True
    return False


def _read_curve(series: SeriesStore, run: Run, metric: str) -> Curve:
    """The values that the lowest rank reported. Those without a `step` are numbered from 0."""
    points: dict[int, list[tuple[int | None, float]]] = {}
    for report in (row.report() for row in series.reports(run.job, 0.0, 2**62)):
        if report.attempt == run.attempt:
            for point in report.points:
                if point.name == metric:
                    points.setdefault(report.rank, []).append((point.step, point.value))
    numbered = enumerate(points[min(points)] if points else ())
    return {number if step is None else max(0, step): value for number, (step, value) in numbered}


def _frozen(
    given: SamplingInput, trial: PastTrial, space: dict[str, distributions.BaseDistribution]
) -> FrozenTrial:
    """A past trial in Optuna's terms. A failed one gets the worst loss, or TPE would try its parameters again."""
    params = {name: _value(each, trial.params[name]) for name, each in given.search.space.items()}
    loss = math.inf if trial.score is None or trial.status == "failed" else given.objective.loss(trial.score)
    known: dict[str, Any] = {"params": params, "distributions": space}
    if trial.status == "unfinished":
        return create_trial(state=TrialState.RUNNING, **known)
    if trial.status == "pruned":
        return create_trial(state=TrialState.PRUNED, intermediate_values={trial.step or 0: loss}, **known)
    return create_trial(value=loss, **known)


def _distribution(given: Distribution) -> distributions.BaseDistribution:
    if isinstance(given, Choices):
        return distributions.CategoricalDistribution(given.values)
    if isinstance(given, Integers):
        return distributions.IntDistribution(given.low, given.high, given.log, given.step)
    return distributions.FloatDistribution(given.low, given.high, given.log)


def _text(given: Distribution, value: Any) -> str:
    """A parameter as its job gets it. A float has six digits, unless that would leave a very narrow range."""
    if isinstance(given, Floats) and given.low <= float(short := f"{value:.6g}") <= given.high:
        return short
    return str(value)


def _value(given: Distribution, text: str) -> str | int | float:
    return text if isinstance(given, Choices) else int(text) if isinstance(given, Integers) else float(text)
