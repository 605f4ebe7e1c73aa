"""Forecasts as gauges: what an autoscaler or an alert needs to know about deadlines."""

from collections.abc import Iterator
from datetime import datetime

from rota.projections.gauges import PAUSE, Gauge, Point
from rota.projections.live.experiment import Experiment
from rota.projections.live.state import State
from rota.scheduler.forecast.estimate import (
    ForecastCache,
    forecast,
    forecast_cache_of,
    node_share,
    whole_nodes,
)

MAX_EXPERIMENTS = 500
"""The most experiments that get their own series. Those with a deadline come first, and then the oldest."""


def _experiment(name: str, description: str) -> Gauge:
    return Gauge(f"rota_experiment_{name}", description, ("experiment", "project", "user"))


NODES_NEEDED = Gauge(
    "rota_nodes_needed", "Nodes that meet every deadline, plus those that other running work uses."
)
FINISH = _experiment("finish_timestamp_seconds", "When the experiment is forecast to finish.")
DEADLINE = _experiment("deadline_timestamp_seconds", "The experiment's deadline.")
LATE = _experiment("late", "1 when the experiment is forecast to miss its deadline.")
NEEDED = _experiment("nodes_needed", "Nodes that would meet the experiment's deadline.")


def forecast_points(state: State, now: float) -> Iterator[Point]:
    with_deadline: list[Experiment] = []
    without: list[Experiment] = []
    for experiment in list(state.experiments.values()):
        if experiment.outcome is None:
            (without if experiment.spec.deadline is None else with_deadline).append(experiment)
        yield PAUSE
    cache = forecast_cache_of(state, now)
    for experiment in (with_deadline + without)[:MAX_EXPERIMENTS]:
        if experiment.outcome is None:  # it may have ended while the walk was paused
            yield from _experiment_points(state, experiment, now, cache)
    shares = 0.0
    for experiment in with_deadline + without:
        if experiment.outcome is None:
            shares += node_share(state, experiment, cache)
        yield PAUSE
    yield NODES_NEEDED, (), whole_nodes(shares)


def _experiment_points(
    state: State, experiment: Experiment, now: float, cache: ForecastCache
) -> Iterator[Point]:
    labels = (str(experiment.id), experiment.spec.project, experiment.user)
    expected, deadline = forecast(state, experiment, now, cache), experiment.spec.deadline
    finish = expected.finish_at
    yield FINISH, labels, None if finish is None else datetime.fromisoformat(finish).timestamp()
    yield DEADLINE, labels, None if deadline is None else experiment.submitted_at + deadline
    yield LATE, labels, expected.late
    yield NEEDED, labels, expected.nodes_needed
