"""Storing once what many groups of an experiment have in common, such as a large `env` under `defaults`.

`share` cuts each large field into items (a list's elements, a dict's entries, or a whole string), puts each distinct
item in `ExperimentSpec.shared`, and notes in the group which ranges of that list make up the field. A job that adds one
variable to the default `env` so costs two ranges. A spec is stored with those fields empty, and `expand` fills them in.
"""

from collections.abc import Iterator
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Struct
from msgspec.structs import fields, replace

from rota.schemas.base.indices import Ranges
from rota.schemas.spec.experiment import ExperimentSpec, GroupSpec

S = TypeVar("S", bound=Struct)

LARGE_BYTES = 512
"""A field is shared if its encoded size is above this."""

_NEVER_SHARED = ("attachments", "shared")
"""`ExperimentSpec.blobs` must find the attachments in a stored spec."""

_encode = msgspec.msgpack.Encoder().encode


def share(spec: ExperimentSpec) -> ExperimentSpec:
    """The form in which to store an expanded spec. It takes time in proportion to the expanded size."""
    if len(spec.groups) < 2:
        return spec
    numbers: dict[bytes, int] = {}
    known: dict[bytes, Ranges] = {}
    groups = {}
    for name, group in spec.groups.items():
        shared = {}
        for path, value, encoded in _large_fields(group):
            if encoded not in known:
                known[encoded] = _number(_items(value), numbers)
            shared[path] = known[encoded]
        groups[name] = strip_group(replace(group, shared=shared)) if shared or group.shared else group
    return replace(spec, groups=groups, shared=list(map(msgspec.msgpack.decode, numbers)))


def strip(spec: ExperimentSpec) -> ExperimentSpec:
    """Undo `expand`. This is quick, and assumes that no shared field has changed."""
    if not spec.shared:
        return spec
    return replace(spec, groups={name: strip_group(group) for name, group in spec.groups.items()})


def strip_group(group: GroupSpec) -> GroupSpec:
    for path in group.shared:
        group = _with_field(group, path, type(attrgetter(path)(group))())
    return group


def expand(spec: ExperimentSpec) -> ExperimentSpec:
    """A copy with every shared field filled in. Equal values are one object, so they take memory once."""
    if not spec.shared:
        return replace(spec, groups=dict(spec.groups))
    values: dict[tuple[object, ...], object] = {}
    groups = {}
    for name, group in spec.groups.items():
        for path, ranges in group.shared.items():
            if (key := (path, *ranges)) not in values:
                items = [item for start, stop in ranges for item in spec.shared[start:stop]]
                values[key] = _value(group, path, items)
            group = _with_field(group, path, values[key])
        groups[name] = group
    return replace(spec, groups=groups)


def _large_fields(struct: Struct, prefix: str = "") -> Iterator[tuple[str, object, bytes]]:
    if len(_encode(struct)) <= LARGE_BYTES:
        return
    for name in struct.__struct_fields__:
        if isinstance(value := getattr(struct, name), Struct):
            yield from _large_fields(value, f"{prefix}{name}.")
        elif value and name not in _NEVER_SHARED and len(encoded := _encode(value)) > LARGE_BYTES:
            yield prefix + name, value, encoded


def _items(value: Any) -> list[object]:
    return [value] if isinstance(value, str) else list(value.items() if isinstance(value, dict) else value)


def _number(items: list[object], numbers: dict[bytes, int]) -> Ranges:
    """The numbers of these items, in their order and as ranges. A new item is added to `numbers`."""
    ranges: Ranges = []
    for item in items:
        number = numbers.setdefault(_encode(item), len(numbers))
        start = ranges.pop()[0] if ranges and ranges[-1][1] == number else number
        ranges.append((start, number + 1))
    return ranges


def _value(group: GroupSpec, path: str, items: list[Any]) -> object:
    parent_path, _, name = path.rpartition(".")
    parent: Struct = attrgetter(parent_path)(group) if parent_path else group
    if isinstance(empty := getattr(parent, name), str):
        return items[0]
    return msgspec.convert(
        dict(items) if isinstance(empty, dict) else items, _field_types(cast(type, type(parent)))[name]
    )


@cache
def _field_types(kind: type) -> dict[str, Any]:
    return {field.name: field.type for field in fields(kind)}


def _with_field(struct: S, path: str, value: object) -> S:
    name, _, rest = path.partition(".")
    return replace(struct, **{name: _with_field(getattr(struct, name), rest, value) if rest else value})
