"""The scheduler's rules for a search: when it wants another trial, and what a missing score means."""

from collections.abc import Iterator

from rota.projections.live.experiment import WAITING, Experiment, Group
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact

FIRST_TRIALS = 5
"""A search stops when this many of its first trials have failed, and none has reported the objective."""


def next_to_sample(experiment: Experiment, group: Group) -> int | None:
    """The trial that should be sampled now, if any.

    Only one sampled trial waits at a time, so that each is chosen from as many results as possible.
    """
    if "unsampled" not in group.jobs or "queued" in group.jobs or group.at_max_parallel:
        return None
    return None if experiment.held is not None else group.jobs["unsampled"].first


def missing_score(group: Group, index: int) -> str | None:
    """Why a trial whose command succeeded has failed all the same. None if it has a score, or is no trial."""
    if not (group.spec.search and group.spec.objective and group.trials) or index in group.trials.scores:
        return None
    metric = group.spec.objective.metric
    if group.trials.is_reported:
        return f"It did not report {metric}, or its last value was NaN or infinite."
    return f"It did not report {metric}; {_reported_instead(group)}."


def stop_if_never_reported(group: Group, now: float) -> Iterator[Fact]:
    if (message := never_reported(group)) and (rest := group.select(WAITING)):
        yield facts.JobEnded(now, group.experiment, group.name, rest, "skipped", message)


def never_reported(group: Group) -> str | None:
    """Why the search stops, if its first trials have all failed without reporting the objective."""
    if not (group.spec.search and group.spec.objective and group.trials) or group.trials.is_reported:
        return None
    if "failed" not in group.jobs or group.jobs["failed"].within(0, FIRST_TRIALS) != [(0, FIRST_TRIALS)]:
        return None
    metric = group.spec.objective.metric
    return (
        f"the first {FIRST_TRIALS} trials of {group.name} never reported {metric}; {_reported_instead(group)}"
    )


def _reported_instead(group: Group) -> str:
    if group.trials and group.trials.other_metrics:
        return f"the trials have reported {', '.join(group.trials.other_metrics)}"
    return "no trial has written a metric to $ROTA_METRICS_FILE"
