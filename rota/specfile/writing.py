"""A file for an experiment that was not submitted as one, and what differs between two experiments."""

from collections.abc import Iterator
from typing import Any

import msgspec
import yaml
from msgspec.structs import asdict

from rota.schemas.spec import grid
from rota.schemas.spec.experiment import WHOLE, ExperimentSpec, GroupSpec, Launch, Shape
from rota.specfile.keys import JOB_KEYS

_DURATIONS = (
    "time_limit",
    "grace",
    "warn_before",
    "detach_timeout",
    "retry_delay",
    "estimate",
    "keep",
    "idle_gpu_timeout",
)
_NOT_COPIED = ("grid", "search", "inputs", "start_at")
_KEYS_OF_FIELDS = {
    "cpu_millis": "cpus",
    "memory_bytes": "memory",
    "gpu_millis": "gpus",
    "max_gpus": "gpus",
    "gpu_models": "gpu_model",
    "gpu_memory_bytes": "gpu_memory",
    "max_ranks": "ranks",
    "nodes": "node",
    "tasks": "command",
    "objective": "minimize or maximize",
}
_DERIVED = ("launch", "shape", "needs_hooks", "runtime", "shared")


def text_of(spec: ExperimentSpec) -> str:
    """An experiment as YAML. It leaves out a search, `inputs` and `start_at`, which `differences` then names."""
    document: dict[str, Any] = {"name": spec.name, "project": spec.project}
    if spec.deadline:
        document["deadline"] = _seconds(spec.deadline)
    if spec.workspace.outputs:
        document["outputs"] = spec.workspace.outputs
    if spec.workspace.sync:
        document["sync"] = msgspec.to_builtins(spec.workspace.sync)
    document["jobs"] = {name: _keys(group) for name, group in spec.groups.items()}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=1000)


def _seconds(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds and seconds % size == 0:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.3f}".rstrip("0").rstrip(".") + "s"


def _size(count: int) -> str:
    unit, shift = next(
        each for each in (("G", 30), ("M", 20), ("K", 10), ("B", 0)) if count % (1 << each[1]) == 0
    )
    return f"{count >> shift}{unit}"


def _fields(group: GroupSpec) -> dict[str, Any]:
    """The fields of a group, of its launch and of its shape that are not at their defaults."""
    defaults = _all_fields(GroupSpec(Launch([])))
    changed = {key: value for key, value in _all_fields(group).items() if value != defaults[key]}
    fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(changed))
    return fields


def _all_fields(group: GroupSpec) -> dict[str, Any]:
    return asdict(group.launch) | asdict(group.shape) | asdict(group)


def _keys(group: GroupSpec) -> dict[str, Any]:
    launch, fields = group.launch, _fields(group)
    keys = {key: value for key, value in fields.items() if key in JOB_KEYS and key not in _NOT_COPIED}
    if len(launch.tasks) == 1 and (launch.tasks[0].name, launch.tasks[0].count) == ("main", 1):
        keys = {"command": keys.pop("tasks")[0]["command"], **keys}
    keys |= {key: _seconds(keys[key]) for key in _DURATIONS if key in keys}
    if launch.persist is not None:
        keys["persist"] = _seconds(launch.persist) if launch.persist else True
    if launch.shm_size:
        keys["shm_size"] = _size(launch.shm_size)
    if group.objective:
        keys[group.objective.direction] = group.objective.metric
    return keys | dict(_shape_keys(group.shape)) | _grid_keys(group)


def _shape_keys(shape: Shape) -> Iterator[tuple[str, Any]]:
    yield "cpus", shape.cpu_millis // WHOLE if shape.cpu_millis % WHOLE == 0 else shape.cpu_millis / WHOLE
    optional = {
        "memory": shape.memory_bytes and _size(shape.memory_bytes),
        "gpus": f"{shape.gpus}..{shape.max_gpus}"
        if shape.max_gpus
        else shape.gpu_millis < WHOLE and shape.gpu_millis / WHOLE,
        "ranks": shape.max_ranks and f"{shape.ranks}..{shape.max_ranks}",
        "gpu_model": list(shape.gpu_models),
        "gpu_memory": shape.gpu_memory_bytes and _size(shape.gpu_memory_bytes),
        "resources": dict(shape.resources),
        "node": list(shape.nodes),
        "labels": dict(shape.labels),
    }
    yield from ((key, value) for key, value in optional.items() if value)


def _grid_keys(group: GroupSpec) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for number, axis in enumerate(group.grid):
        if isinstance(axis, grid.Copies):
            keys["count"] = len(axis)
        elif isinstance(axis, grid.Rows):
            keys.setdefault("grid", {})[f"rows{number}"] = axis.rows
        elif isinstance(axis, grid.Values):
            keys.setdefault("grid", {})[axis.name] = axis.values
        elif axis.step == 1:
            ends = (str(end).zfill(axis.width) for end in (axis.first, axis.last))
            keys.setdefault("grid", {})[axis.name] = "..".join(ends)
    return keys


def differences(before: ExperimentSpec, after: ExperimentSpec) -> Iterator[str]:
    """The keys that differ, such as `deadline` or `train: env`."""
    yield from (key for key in ("name", "project", "deadline") if getattr(before, key) != getattr(after, key))
    yield from (
        key for key in ("outputs", "sync") if getattr(before.workspace, key) != getattr(after.workspace, key)
    )
    for name in before.groups | after.groups:
        if name not in before.groups or name not in after.groups:
            yield f"{name}: {'added' if name in after.groups else 'removed'}"
            continue
        old, new = _all_fields(before.groups[name]), _all_fields(after.groups[name])
        changed = [key for key in old if key not in _DERIVED and old[key] != new[key]]
        if changed:
            yield f"{name}: {', '.join(dict.fromkeys(_KEYS_OF_FIELDS.get(key, key) for key in changed))}"
