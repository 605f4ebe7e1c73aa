"""Hyperparameter searches: the space to sample, the metric that ranks the jobs, and what is known of the trials."""

from typing import Literal

from msgspec import Struct

from rota.schemas.base.bounds import Count, Whole

MAX_TRIALS = 10_000
MAX_RANKED_JOBS = 100_000
"""The most jobs of a plain grid with `minimize` or `maximize`. The live state keeps a score for each."""
BEST_SUFFIX = ".best"


class Choices(Struct, tag="choices"):
    """A parameter that takes one of some values, which have no order."""

    values: list[str]


class Integers(Struct, tag="integers", omit_defaults=True):
    """A parameter that takes a whole number from `low` to `high`, inclusive."""

    low: Whole
    high: Whole
    step: Whole = 1
    log: bool = False


class Floats(Struct, tag="floats", omit_defaults=True):
    """A parameter that takes any number from `low` to `high`."""

    low: float
    high: float
    log: bool = False


Distribution = Choices | Integers | Floats


class Pruning(Struct):
    """The rule that stops unpromising trials, and the first step at which it may."""

    pruner: Literal["median", "halving"] = "median"
    first_step: Count = 0


class Search(Struct):
    """How the parameters of a group's trials are chosen. The group's size is the number of trials."""

    space: dict[str, Distribution]
    sampler: Literal["tpe", "random"] = "tpe"
    seed: Count | None = None
    prune: Pruning | None = None


class Objective(Struct, frozen=True):
    """The metric that ranks a group's jobs, and its direction."""

    metric: str
    direction: Literal["minimize", "maximize"]

    def loss(self, score: float) -> float:
        """The score with its sign set so that lower is better."""
        return score if self.direction == "minimize" else -score


class Trials(Struct, omit_defaults=True, gc=False):
    """What is known of the jobs of a group that has an objective, by job index."""

    scores: dict[int, float] = {}
    """The objective's last value in each job's last attempt, once that has ended."""
    best: int | None = None
    """The job with the best score, among those that succeeded without being pruned."""
    params: dict[int, dict[str, str]] = {}
    """In a search, the parameters of each trial that has been sampled."""
    pruned: dict[int, int] = {}
    """The step at which each pruned trial was told to stop."""
    is_reported: bool = False
    """Whether any trial has reported the objective, even as NaN."""
    other_metrics: list[str] = []
    """Until then, some of the metrics that trials have reported instead."""
