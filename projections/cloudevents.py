"""Facts as public events: exactly one structured CloudEvent per fact, so that positions have no gaps.

Only the fields that `rota.schemas.events` declares are published. A field that the fact has under the same name is
copied, and the functions here compute the rest.
"""

import shlex
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from rota.projections.live.state import State
from rota.projections.subjects import KINDS, experiment_of
from rota.schemas import events
from rota.schemas.base import codec, indices
from rota.schemas.base.ids import Ref
from rota.schemas.events import MAX_LISTED, MAX_TEXT
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.spec import sharing
from rota.schemas.spec.experiment import WHOLE, ExperimentSpec, GroupSpec
from rota.schemas.views import timestamp

T = TypeVar("T")
Data = dict[str, Any]

_TEXTS = {"message", "reason", "error"}
_LAST_TIME = 253_402_300_799.0  # the end of the year 9999


class Owner(Struct, gc=False):
    """The user and the spec of the experiment that a fact is about."""

    user: str
    spec: ExperimentSpec


def to_event(fact: Fact, state: State) -> dict[str, Any]:
    """The event, as plain JSON types. Call this just before the fact is applied."""
    found = state.experiments.get(experiment_of(fact) or 0)
    return event(fact, state.position + 1, state.timeline, Owner(found.user, found.spec) if found else None)


def event(fact: Fact, position: int, timeline: str, owner: Owner | None) -> dict[str, Any]:
    """Like `to_event`, for a reader that has no state. `owner` describes the experiment `experiment_of(fact)`."""
    recipe = _RECIPES[type(fact)]
    data = event_data(fact, owner)
    padded = str(position).zfill(events.POSITION_DIGITS)
    envelope = {
        "specversion": "1.0",
        "id": padded,
        "source": "urn:rota:" + data.get("timeline", timeline),
        "type": recipe.event_type,
        "time": _time(fact.at),
        "sequence": padded,
        "datacontenttype": "application/json",
        "data": data,
    }
    if subject := data.get("job") or data.get("experiment") or data.get("node"):
        envelope["subject"] = str(subject)
    return envelope


def event_data(fact: Fact, owner: Owner | None) -> Data:
    """The `data` of a fact's event."""
    recipe = _RECIPES[type(fact)]
    data = {}
    for field in recipe.copied:
        data[field] = getattr(fact, field)
    for field in recipe.times:
        data[field] = data[field] and _time(data[field])
    for field in recipe.texts:
        data[field] = data[field] and data[field][:MAX_TEXT]
    if recipe.owned:
        data["user"], data["project"] = (owner.user, owner.spec.project) if owner else (None, None)
    if recipe.complete:
        data |= recipe.complete(fact, owner)
    return data


def event_type(fact: Fact) -> str:
    return _RECIPES[type(fact)].event_type


def partition_key(event: dict[str, Any]) -> str:
    """The event's Kafka key: its experiment, else its node, else `cluster`. Events with one key stay in order."""
    data = event["data"]
    return str(data.get("experiment") or data.get("node") or "cluster")


@lru_cache(maxsize=16)
def _time(at: float) -> str:
    """Format a time. Cached, because all facts of one decision have the same time."""
    return timestamp(min(at, _LAST_TIME))


def _bounded(mapping: dict[str, T]) -> dict[str, T]:
    return {name[:MAX_TEXT]: value for name, value in islice(mapping.items(), MAX_LISTED)}


def _command_line(command: str | list[str]) -> str:
    return (command if isinstance(command, str) else shlex.join(command))[:MAX_TEXT]


def _command_done(fact: facts.CommandDone, _: Owner | None) -> Data:
    outcome = fact.outcome
    return {
        "status": outcome.status,
        # Publish no message for an internal error, since an exception's text may quote private input.
        "message": "" if outcome.status == "failed" else outcome.message[:MAX_TEXT],
        "changed": outcome.changed,
        "experiment": outcome.experiment,
        "user": fact.actor,
    }


def _policy_set(fact: facts.PolicySet, _: Owner | None) -> Data:
    kind, _colon, name = fact.scope.partition(":")
    return {
        "user": name if kind == "user" else None,
        "project": name if kind == "project" else None,
        "policy": codec.to_document(replace(fact.policy, members=None, resources=None)),
        "resources": fact.policy.resources,
        "members": fact.policy.members and list(fact.policy.members[:MAX_LISTED]),
    }


def _token_created(fact: facts.TokenCreated, _: Owner | None) -> Data:
    holder = fact.token.actor
    projects = list(holder.projects[:MAX_LISTED])
    expires_at = fact.token.expires_at and _time(fact.token.expires_at)
    return {
        "id": fact.token.id,
        "user": holder.user,
        "role": holder.role,
        "projects": projects,
        "expires_at": expires_at,
    }


def _reservations(fact: facts.ReservationsChanged, _: Owner | None) -> Data:
    listed = [
        {
            "job": str(Ref(kept.experiment, kept.group)),
            "node_count": len(kept.nodes),
            "start": None if kept.start is None else _time(kept.start),
        }
        for kept in fact.reservations[:MAX_LISTED]
    ]
    return {"count": len(fact.reservations), "reservations": listed}


def _submitted(fact: facts.ExperimentSubmitted, _: Owner | None) -> Data:
    spec = fact.spec
    listed = sharing.expand(replace(spec, groups=dict(islice(spec.groups.items(), MAX_LISTED))))
    return {
        "user": fact.user,
        "actor": fact.user,
        "project": spec.project,
        "name": spec.name[:MAX_TEXT],
        "job_count": sum(group.size for group in spec.groups.values()),
        "group_count": len(spec.groups),
        "groups": [_group(*entry) for entry in listed.groups.items()],
        "deadline": None if spec.deadline is None else _time(fact.at + spec.deadline),
    }


def _group(name: str, spec: GroupSpec) -> Data:
    shape, launch = spec.shape, spec.launch
    command = launch.tasks[0].command if launch.tasks else ""
    return {
        "name": name,
        "job_count": spec.size,
        "ranks": shape.ranks,
        "cpus": shape.cpu_millis / WHOLE,
        "memory": shape.memory_bytes,
        "gpus": shape.gpus * shape.gpu_millis / WHOLE,
        "command": _command_line(command),
        "image": launch.image and launch.image[:MAX_TEXT],
    }


def _recalled(fact: facts.ExperimentRecalled, _: Owner | None) -> Data:
    return {"user": fact.archive.user, "project": fact.archive.spec.project}


def _viewed(fact: facts.JobViewed, _: Owner | None) -> Data:
    return {"user": fact.actor, "project": fact.project, "job": fact.job_ref}


def _jobs(fact: facts.JobsFact, owner: Owner | None) -> Data:
    count = indices.count(fact.indices)
    group = owner.spec.groups.get(fact.group) if owner else None
    job = group.job_name(fact.group, fact.indices[0][0]) if group and count == 1 else fact.group
    return {
        "job": f"{fact.experiment}/{job}",
        "count": count,
        "indices": [[start, stop - 1] for start, stop in fact.indices[:MAX_LISTED]],
    }


def _deferred(fact: facts.JobDeferred, owner: Owner | None) -> Data:
    return _jobs(fact, owner) | {"until": _time(fact.until)}


def _group_deferred(fact: facts.GroupDeferred, _: Owner | None) -> Data:
    return {"until": None if fact.until is None else _time(fact.until), "nodes": fact.nodes[:MAX_LISTED]}


def _placed(fact: facts.AttemptPlaced, _: Owner | None) -> Data:
    seats = enumerate(fact.ranks[:MAX_LISTED])
    ranks = [{"rank": rank, "node": seat.node, "gpus": seat.gpus} for rank, seat in seats]
    return {"rank_count": len(fact.ranks), "ranks": ranks}


def _ports(fact: facts.PortsChosen, _: Owner | None) -> Data:
    return {"ports": _bounded(fact.ports)}


def _task(fact: facts.TaskStarted | facts.TaskEnded, owner: Owner | None) -> Data:
    groups, job = owner.spec.groups if owner else {}, fact.job.partition("/")[2]
    group = groups.get(job) or groups.get(job.rpartition(".")[0])
    try:
        return {"name": group.launch.task_name(fact.task)[:MAX_TEXT] if group else ""}
    except IndexError:  # rejecting an invalid fact is left to `apply`
        return {"name": ""}


def _rank_ended(fact: facts.RankEnded, _: Owner | None) -> Data:
    return {
        "cpus": fact.cpu_millis / WHOLE,
        "gpus": fact.gpu_millis / WHOLE,
        "used_cpu_seconds": fact.usage.cpu_seconds,
        "used_gpu_seconds": fact.usage.gpu_seconds,
        "peak_memory": fact.usage.peak_memory_bytes,
        "metrics": fact.metrics and _bounded(fact.metrics),
    }


def _rank_entered(fact: facts.RankEntered, _: Owner | None) -> Data:
    return {"command": _command_line(fact.command) if fact.kind == "exec" else None}


def _rank_amended(fact: facts.RankAmended, _: Owner | None) -> Data:
    return {"metrics": _bounded(fact.metrics)}


def _outputs_stored(fact: facts.OutputsStored, _: Owner | None) -> Data:
    return {"files": fact.outputs.files, "size": fact.outputs.size}


def _suggested(fact: facts.TrialSuggested, _: Owner | None) -> Data:
    params = {name: value[:MAX_TEXT] for name, value in _bounded(fact.params).items()}
    return {"job": str(Ref(fact.experiment, fact.group, fact.index)), "params": params}


def _inventory(fact: facts.NodeJoined | facts.NodeChanged, _: Owner | None) -> Data:
    inventory = fact.inventory
    return {
        "cpus": inventory.cpu_millis / WHOLE,
        "memory": inventory.memory_bytes,
        "gpus": [
            {
                "index": gpu.index,
                "model": gpu.model[:MAX_LISTED],
                "healthy": gpu.healthy,
                "taken": gpu.taken,
                "fault": gpu.fault[:MAX_LISTED],
            }
            for gpu in inventory.gpus
        ],
        "labels": {name: value[:MAX_TEXT] for name, value in _bounded(inventory.labels).items()},
        "version": inventory.version[:MAX_TEXT],
        "resources": inventory.resources,
    }


def _file_operation_sent(fact: facts.FileOperationSent, _: Owner | None) -> Data:
    return {"kind": fact.errand.__struct_config__.tag}


def _schedule_added(fact: facts.ScheduleAdded, _: Owner | None) -> Data:
    spec = fact.spec
    return {
        "when": spec.when[:MAX_TEXT],
        "timezone": spec.timezone,
        "overlap": spec.overlap,
        "missed": spec.missed,
    }


_COMPLETIONS: dict[type, Callable[[Any, Owner | None], Data]] = {
    facts.CommandDone: _command_done,
    facts.PolicySet: _policy_set,
    facts.ScheduleAdded: _schedule_added,
    facts.TokenCreated: _token_created,
    facts.ReservationsChanged: _reservations,
    facts.ExperimentSubmitted: _submitted,
    facts.ExperimentRecalled: _recalled,
    facts.JobViewed: _viewed,
    facts.GroupDeferred: _group_deferred,
    facts.JobsFact: _jobs,
    facts.JobDeferred: _deferred,
    facts.AttemptPlaced: _placed,
    facts.PortsChosen: _ports,
    facts.TaskStarted: _task,
    facts.TaskEnded: _task,
    facts.RankEntered: _rank_entered,
    facts.RankEnded: _rank_ended,
    facts.RankAmended: _rank_amended,
    facts.OutputsStored: _outputs_stored,
    facts.TrialSuggested: _suggested,
    facts.NodeJoined: _inventory,
    facts.NodeChanged: _inventory,
    facts.FileOperationSent: _file_operation_sent,
}


class _Recipe(Struct):
    event_type: str
    copied: tuple[str, ...]
    texts: tuple[str, ...]
    times: tuple[str, ...]
    """The copied fields whose names end in `_at`. A fact has them as Unix times."""
    complete: Callable[[Any, Owner | None], Data] | None
    owned: bool


def _recipe(kind: type[Fact]) -> _Recipe:
    event_type = f"rota.{kind.__struct_config__.tag}"
    copied = tuple(
        name for name in events.DATA[event_type].__struct_fields__ if name in kind.__struct_fields__
    )
    complete = next((_COMPLETIONS[base] for base in kind.__mro__ if base in _COMPLETIONS), None)
    texts = tuple(name for name in copied if name in _TEXTS)
    times = tuple(name for name in copied if name.endswith("_at"))
    return _Recipe(event_type, copied, texts, times, complete, owned=kind.about_experiment is not None)


_RECIPES = {kind: _recipe(kind) for kind in KINDS}
