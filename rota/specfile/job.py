"""Validate one entry of `jobs`, merge the defaults into it, and convert it to a `GroupSpec`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from rota.schemas.spec.experiment import GroupSpec, Launch, Shape, TaskSpec
from rota.schemas.spec.grid import Copies
from rota.schemas.spec.search import MAX_RANKED_JOBS, Objective, Search
from rota.specfile.document import Document, Invalid
from rota.specfile.keys import JOB_KEYS, unknown_key
from rota.specfile.readers import values

Keys = dict[str, Any]
"""A job's keys with their parsed values. A value of None unsets the default for that key."""

_EXCLUSIVE_PAIRS = {
    "command": "tasks",
    "image": "container",
    "search": "grid",
    "minimize": "maximize",
}
_MUTUALLY_EXCLUSIVE = _EXCLUSIVE_PAIRS | {second: first for first, second in _EXCLUSIVE_PAIRS.items()}
_MERGED = ("env", "labels", "resources")


def _is_grid(keys: Keys) -> bool:
    return "grid" in keys or "count" in keys or "search" in keys


def _is_interactive(keys: Keys) -> bool:
    return bool(keys.get("stdin") or keys.get("tty"))


def _waits(keys: Keys) -> bool:
    return bool(
        keys.get("needs") or keys.get("after") or any(each.experiment for each in keys.get("inputs", ()))
    )


# Keys that have no effect without another, each with what it requires and a test for that. If the test fails,
# the job's own key is an error, and one from the defaults is dropped.
_DEPENDENT: dict[str, tuple[str, Callable[[Keys], bool]]] = {
    "max_parallel": ("`grid` or `count`", _is_grid),
    "max_failures": ("`grid` or `count`", _is_grid),
    "minimize": ("`search`, `grid` or `count`", _is_grid),
    "maximize": ("`search`, `grid` or `count`", _is_grid),
    **dict.fromkeys(("trials", "sampler", "seed", "prune"), ("`search`", lambda keys: "search" in keys)),
    **dict.fromkeys(("gpu_model", "gpu_memory"), ("`gpus`", lambda keys: keys.get("gpus", (0,))[0] > 0)),
    "when": ("`needs` or `after`", lambda keys: keys["when"] != "failure" or _waits(keys)),
    "warn_signal": ("`warn_before`", lambda keys: "warn_before" in keys),
    "warn_before": ("`warn_signal`", lambda keys: "warn_signal" in keys),
    "mounts": ("`image`", lambda keys: "image" in keys or not keys["mounts"]),
    "shm_size": ("`image`", lambda keys: "image" in keys),
    "detach_timeout": ("`stdin` or `tty`", _is_interactive),
}
# What a job with `stdin` or `tty` cannot have, each with a test for it and the reason.
_ONE_COMMAND = "a client attaches to one command; start the job without, and enter it with `rota exec`"
_ONE_RUN = "its input cannot be replayed, so it never runs again by itself"
_NOT_INTERACTIVE: dict[str, tuple[Callable[[Any], bool], str]] = {
    "tasks": (bool, _ONE_COMMAND),
    "grid": (bool, _ONE_COMMAND),
    "count": (bool, _ONE_COMMAND),
    "search": (bool, _ONE_COMMAND),
    "ranks": (lambda ranks: (ranks[1] or ranks[0]) > 1, _ONE_COMMAND),
    "retries": (bool, _ONE_RUN),
    "preemptible": (bool, _ONE_RUN),
    "on_timeout": (lambda what: what == "requeue", _ONE_RUN),
    "on_lost": (lambda what: what == "requeue", _ONE_RUN),
    "stop_target": (lambda which: which == "main", "all its processes get the stop signal"),
}
# Keys that are copied to the spec's field of the same name.
_LAUNCH_KEYS = set(Launch.__struct_fields__) - {"tasks"}
_GROUP_KEYS = set(GroupSpec.__struct_fields__) - {"grid", "search", "after"}
_SHAPE_FIELDS = {"cpus": "cpu_millis", "memory": "memory_bytes", "gpu_memory": "gpu_memory_bytes"} | {
    key: key for key in ("placement", "container")
}


def is_unset(key: str, value: Document) -> bool:
    """Whether a value is one of YAML's spellings of null. They arrive as text, since `env` must keep them as
    typed.
    """
    return value in (None, "", "null", "~") and key != "command" and (key, value) != ("workdir", "~")


def _read(key: str, value: Document) -> Any:
    return None if is_unset(key, value) else values.under(key, JOB_KEYS[key].read, value)


_read_short = lru_cache(maxsize=1024)(_read)  # large files repeat short values such as `memory: 1G`


def read_keys(value: Document) -> Keys:
    given = values.mapping(value, "{command: python train.py}")
    keys: Keys = {}
    for key, item in given.items():
        if key not in JOB_KEYS:
            raise unknown_key(key, in_job=True)
        keys[key] = (_read_short if isinstance(item, str) and len(item) < 16 else _read)(key, item)
        if keys[key] is not None and keys.get(_MUTUALLY_EXCLUSIVE.get(key, "")) is not None:
            raise Invalid(
                f"a job cannot have both `{_MUTUALLY_EXCLUSIVE[key]}` and `{key}`; keep one", (key,)
            )
    return keys


def read_group(name: str, defaults: Keys, value: Document) -> GroupSpec:
    own = read_keys(value)
    keys = _with_defaults(name, own, defaults)
    for key in [key for key in keys if key in _DEPENDENT]:
        other, is_met = _DEPENDENT[key]
        if not is_met(keys):
            if key in own:
                raise Invalid(f"it has no effect without {other}; add that, or remove `{key}`", (key,))
            del keys[key]
    _refuse_contradictions(keys)
    if _is_interactive(keys):
        _make_interactive(keys, own)
    tasks = keys.get("tasks") or [TaskSpec("main", keys["command"])]
    copies = keys.get("count") or keys.get("trials")
    group = GroupSpec(
        launch=Launch(tasks, **{key: keys[key] for key in keys if key in _LAUNCH_KEYS}),
        shape=_shape(keys),
        grid=keys.get("grid", []) + ([Copies(copies)] if copies else []),
        objective=_objective(keys),
        search=_search(keys),
        after=list(keys.get("after", ())),
        after_conditions={ref: condition for ref, condition in keys.get("after", {}).items() if condition},
        **{key: keys[key] for key in keys if key in _GROUP_KEYS},
    )
    if group.objective and group.size > MAX_RANKED_JOBS:
        cause = f"it can rank {MAX_RANKED_JOBS:,} jobs; for more, use `rota results --sort`"
        raise Invalid(cause, (group.objective.direction,))
    return group


def _objective(keys: Keys) -> Objective | None:
    if "minimize" in keys:
        return Objective(keys["minimize"], "minimize")
    return Objective(keys["maximize"], "maximize") if "maximize" in keys else None


def _search(keys: Keys) -> Search | None:
    if "search" not in keys:
        return None
    if "count" in keys:
        raise Invalid("a search has `trials` in place of `count`", ("count",))
    if _objective(keys) is None:
        raise Invalid(
            "it needs a metric to improve; add `minimize` or `maximize`, as in minimize: loss", ("search",)
        )
    if "trials" not in keys:
        raise Invalid("it needs a budget; add `trials`, as in trials: 40", ("search",))
    return Search(keys["search"], keys.get("sampler", "tpe"), keys.get("seed"), keys.get("prune"))


def _with_defaults(name: str, own: Keys, defaults: Keys) -> Keys:
    keys = {
        key: value for key, value in defaults.items() if own.get(_MUTUALLY_EXCLUSIVE.get(key, "")) is None
    } | own
    for key in _MERGED:
        if own.get(key) is not None and defaults.get(key):
            keys[key] = defaults[key] | own[key]
    # Under `defaults`, `needs` applies to every job but the one that it names.
    if "needs" not in own and keys.get("needs"):
        keys["needs"] = [needed for needed in keys["needs"] if needed != name]
    # A job with `needs` does not inherit `after`: it already waits through those jobs, and its `when` refers
    # to their outcome.
    if "after" not in own and keys.get("needs"):
        keys.pop("after", None)
    return {key: value for key, value in keys.items() if value is not None}


def _refuse_contradictions(keys: Keys) -> None:
    if "command" not in keys and "tasks" not in keys:
        raise Invalid("this job has nothing to run; give it a `command`, or `tasks`")
    if keys.get("warn_before", 0) >= keys.get("time_limit", float("inf")):
        raise Invalid(
            "the warning would come before the job starts; make it shorter than `time_limit`",
            ("warn_before",),
        )
    if keys.get("warn_signal") == "KILL":
        raise Invalid("no program can act on KILL; warn with a signal like USR1", ("warn_signal",))
    pinned = keys.get("node", ())
    if keys.get("placement") == "spread" and 0 < len(pinned) < keys.get("ranks", (1,))[0]:
        raise Invalid(
            f"`spread` needs a node for each rank, but `node` allows only {len(pinned) if pinned[1:] else 'one'}; "
            "remove either",
            ("placement",),
        )
    if pinned and set(pinned) <= set(keys.get("exclude", ())):
        raise Invalid("it rules out every node that the job is pinned to; remove either", ("exclude",))
    if "environment" in keys and (runtime := {"image", "container"} & keys.keys()):
        raise Invalid(
            f"it is built for the node's Python, and would not work with `{runtime.pop()}`; install the packages "
            "in the image, and give this job `environment: null` if it has the key from the defaults",
            ("environment",),
        )
    if "setup" in keys and "container" in keys:
        raise Invalid(
            "it runs once for each node, where several containers may share the name; make it the first of "
            "`tasks`, and give this job `setup: null` if it has the key from the defaults",
            ("setup",),
        )
    ports = keys.get("ports", ())
    if len({port.upper() for port in ports}) < len(ports):
        raise Invalid("two names differ only in case, and would share a variable; rename one", ("ports",))


def _make_interactive(keys: Keys, own: Keys) -> None:
    """Refuse the job's own keys that cannot go with `stdin` or `tty`, and drop such defaults about reruns."""
    for key, (conflicts, reason) in _NOT_INTERACTIVE.items():
        if key in keys and conflicts(keys[key]):
            if key in own or reason is _ONE_COMMAND:
                raise Invalid(f"it cannot go with `stdin` or `tty`: {reason}", (key,))
            del keys[key]
    keys["on_lost"] = "fail"


def _shape(keys: Keys) -> Shape:
    fields = {_SHAPE_FIELDS[key]: keys[key] for key in keys if key in _SHAPE_FIELDS}
    if "gpus" in keys:
        fields["gpus"], fields["max_gpus"], fields["gpu_millis"] = keys["gpus"]
    if "ranks" in keys:
        fields["ranks"], fields["max_ranks"] = keys["ranks"]
    pinned = keys.get("node", ())
    return Shape(
        gpu_models=tuple(keys.get("gpu_model", ())),
        node=pinned[0] if len(pinned) == 1 else None,
        nodes=tuple(sorted(pinned)) if len(pinned) > 1 else (),
        exclude=tuple(sorted(keys.get("exclude", ()))),
        labels=tuple(sorted(keys.get("labels", {}).items())),
        resources=tuple(sorted(each for each in keys.get("resources", {}).items() if each[1])),
        runtime="image" if "image" in keys else "container" if "container" in keys else "process",
        needs_hooks="environment" in keys
        or "setup" in keys
        or keys.get("token", False)
        or _is_interactive(keys),
        **fields,
    )
