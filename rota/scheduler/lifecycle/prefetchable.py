"""The allow-list of job keys for prefetching.

A prefetched job starts on its node with no decision by the scheduler, in the allocation of the job before it. That is
wrong for a job that needs something chosen or counted at its start, such as GPUs, ports or `max_parallel`. So a job is
prefetched only if each field of its spec is listed here or has its default value.
"""

from collections.abc import Callable, Iterator
from itertools import product
from operator import attrgetter

from msgspec import NODEFAULT, Struct
from msgspec.structs import fields

from rota.schemas.spec.experiment import GroupSpec

ANY_VALUE = None

ALLOWED: dict[str, tuple[object, ...] | None] = {
    "needs": ANY_VALUE,
    "when": ANY_VALUE,
    "grid": ANY_VALUE,
    "priority": ANY_VALUE,
    "on_timeout": ANY_VALUE,
    "retries": ANY_VALUE,
    "retry_delay": ANY_VALUE,
    "estimate": ANY_VALUE,
    "inputs": ANY_VALUE,
    "after": ANY_VALUE,
    "objective": ANY_VALUE,
    "attachments": ANY_VALUE,
    "after_conditions": ANY_VALUE,
    "paused": ANY_VALUE,
    "keep": ANY_VALUE,
    "shared": ANY_VALUE,
    "start_at": ANY_VALUE,
    "ends_with": ANY_VALUE,
    "launch.tasks": ANY_VALUE,
    "launch.shell": ANY_VALUE,
    "launch.env": ANY_VALUE,
    "launch.secrets": ANY_VALUE,
    "launch.workdir": ANY_VALUE,
    "launch.time_limit": ANY_VALUE,
    "launch.stop_signal": ANY_VALUE,
    "launch.stop_target": ANY_VALUE,
    "launch.grace": ANY_VALUE,
    "launch.warn_signal": ANY_VALUE,
    "launch.warn_before": ANY_VALUE,
    "launch.persist": ANY_VALUE,
    "launch.environment": ANY_VALUE,
    "launch.setup": ANY_VALUE,
    "launch.token": ANY_VALUE,
    "shape.cpu_millis": ANY_VALUE,
    "shape.memory_bytes": ANY_VALUE,
    "shape.max_gpus": (None, 0),
    "shape.gpu_millis": ANY_VALUE,
    "shape.gpu_models": ANY_VALUE,
    "shape.max_ranks": (None, 1),
    "shape.placement": ANY_VALUE,
    "shape.node": ANY_VALUE,
    "shape.nodes": ANY_VALUE,
    "shape.exclude": ANY_VALUE,
    "shape.labels": ANY_VALUE,
    "shape.needs_hooks": ANY_VALUE,
}
"""The values that a prefetched job may have, by the field's path from `GroupSpec`."""


def compile_allow_list(spec_type: type[GroupSpec]) -> Callable[[GroupSpec], bool]:
    """A test of whether a spec may be prefetched. It is one tuple comparison, since it runs for each batch of jobs."""
    restricted = dict(_restricted_fields(spec_type))
    read, accepted = attrgetter(*restricted), list(product(*restricted.values()))
    return lambda spec: read(spec) in accepted


def _restricted_fields(kind: type[Struct], prefix: str = "") -> Iterator[tuple[str, tuple[object, ...]]]:
    """The path of each field that may not have just any value, with the values that it may have."""
    for field in fields(kind):
        path = prefix + field.name
        if path in ALLOWED:
            if (values := ALLOWED[path]) is not ANY_VALUE:
                yield path, values
        elif isinstance(field.type, type) and issubclass(field.type, Struct):
            yield from _restricted_fields(field.type, f"{path}.")
        else:
            yield path, (field.default if field.default_factory is NODEFAULT else field.default_factory(),)


is_prefetchable = compile_allow_list(GroupSpec)
