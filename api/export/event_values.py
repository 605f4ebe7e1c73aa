"""The values of a fact's row in the table `events`, in the order of `EventRow`."""

from collections.abc import Callable
from typing import Any

from rota.api.export.submissions import Submission
from rota.projections import cloudevents, subjects
from rota.schemas.base.codec import dump
from rota.schemas.events import MAX_LISTED, MAX_TEXT
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.spec.experiment import WHOLE

Values = tuple[object, ...]
Data = dict[str, object]

EVENT_TYPES: dict[type, str] = {kind: f"rota.{kind.__struct_config__.tag}" for kind in subjects.KINDS}


def of_any(position: int, fact: Fact, submission: Submission | None) -> Values:
    data = cloudevents.event_data(fact, submission.owner if submission else None)
    take = data.pop
    return (
        position,
        fact.at,
        EVENT_TYPES[type(fact)],
        take("experiment", None),
        take("job", None),
        take("attempt", None),
        take("node", None),
        take("user", None),
        take("project", None),
        dump(data).decode(),
    )


def _of_attempt(kind: type, rest: Callable[[Any, Submission], Data]) -> Callable[[int, Any, Any], Values]:
    name, has_node = EVENT_TYPES[kind], issubclass(kind, facts.RankFact)

    def values(position: int, fact: Any, submission: Submission) -> Values:
        return (
            position,
            fact.at,
            name,
            fact.experiment,
            fact.job,
            fact.attempt,
            fact.node if has_node else None,
            submission.user,
            submission.project,
            dump(rest(fact, submission)).decode(),
        )

    return values


def _placed(fact: facts.AttemptPlaced, _: Submission) -> Data:
    seats = enumerate(fact.ranks[:MAX_LISTED])
    ranks = [{"rank": rank, "node": seat.node, "gpus": seat.gpus} for rank, seat in seats]
    return {"rank_count": len(fact.ranks), "ranks": ranks}


def _task_started(fact: facts.TaskStarted, submission: Submission) -> Data:
    return {"rank": fact.rank, "task": fact.task, "name": submission.task_name(fact.job, fact.task)}


def _task_ended(fact: facts.TaskEnded, submission: Submission) -> Data:
    return {
        "rank": fact.rank,
        "task": fact.task,
        "name": submission.task_name(fact.job, fact.task),
        "exit_code": fact.exit_code,
        "elapsed": fact.elapsed,
    }


def _rank_ended(fact: facts.RankEnded, _: Submission) -> Data:
    metrics, used = fact.metrics, fact.usage
    if len(metrics) > MAX_LISTED or len("".join(metrics)) > MAX_TEXT:
        metrics = cloudevents.event_data(fact, None)["metrics"]
    return {
        "rank": fact.rank,
        "reason": fact.reason,
        "exit_code": fact.exit_code,
        "elapsed": fact.elapsed,
        "held_seconds": fact.held_seconds,
        "cpus": fact.cpu_millis / WHOLE,
        "gpus": fact.gpu_millis / WHOLE,
        "used_cpu_seconds": used.cpu_seconds,
        "used_gpu_seconds": used.gpu_seconds,
        "peak_memory": used.peak_memory_bytes,
        "metrics": metrics,
    }


def _ended(fact: facts.AttemptEnded, _: Submission) -> Data:
    message = fact.message[:MAX_TEXT]
    return {"reason": fact.reason, "exit_code": fact.exit_code, "elapsed": fact.elapsed, "message": message}


def _job_ended(position: int, fact: facts.JobEnded, submission: Submission) -> Values:
    index = fact.indices[0][0]
    if fact.indices != [(index, index + 1)]:
        return of_any(position, fact, submission)
    job = f"{fact.experiment}/{submission.spec.groups[fact.group].job_name(fact.group, index)}"
    data = {
        "group": fact.group,
        "state": fact.state,
        "message": fact.message[:MAX_TEXT],
        "actor": fact.actor,
        "count": 1,
        "indices": ((index, index),),
    }
    about = (fact.experiment, job, None, None, submission.user, submission.project)
    return (position, fact.at, EVENT_TYPES[facts.JobEnded], *about, dump(data).decode())


_REST: dict[type, Callable[[Any, Submission], Data]] = {
    facts.AttemptPlaced: _placed,
    facts.AttemptStarted: lambda fact, submission: {},
    facts.TaskStarted: _task_started,
    facts.TaskEnded: _task_ended,
    facts.RankEnded: _rank_ended,
    facts.AttemptEnded: _ended,
}

FAST: dict[type, Callable[[int, Any, Any], Values]] = {
    **{kind: _of_attempt(kind, rest) for kind, rest in _REST.items()},
    facts.JobEnded: _job_ended,
}
"""Faster equivalents of `of_any`, for the facts that every attempt has. A test compares the two."""
