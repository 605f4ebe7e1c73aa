"""Translate JQueuer's experiment files, with either `container_name` or `image_url`."""

import re
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from rota.schemas.base.units import quote
from rota.schemas.spec.experiment import MAX_JOBS, MAX_TASKS
from rota.specfile.document import Document, Invalid, RepeatedKey, read_json
from rota.specfile.foreign import ForeignFile, Translation
from rota.specfile.formats.literal import read_literal
from rota.specfile.readers import values
from rota.specfile.readers.values import under

SERVICE_TAG = "service"
TASK_SECONDS_TAG = "task_seconds"

_EXPERIMENT_KEYS = (
    *("container_name", "image_url", "reserve_cpu", "reserve_memory", "replica_min", "replica_max"),
    *("experiment_deadline", "single_task_duration", "command", "params", "jobs"),
)
_TASK_KEYS = ("id", "count", "command", "data", "params")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_CPUS_IN_A_CONTAINER = "0.1"
"""A token CPU request, so that the number of running containers, and not CPUs, limits how many jobs run at
once.
"""

Keys = dict[str, Document]


class Argv(NamedTuple):
    """A JQueuer task's command line: its `command`, and the `data` arguments that follow it."""

    command: list[str]
    data: list[str]


def translate(file: ForeignFile) -> Translation:
    if file.executors:
        raise Invalid("`--executor` is for MLComp's files, and this is JQueuer's; leave it out")
    return translate_text(file.text)


def translate_text(text: str) -> Translation:
    top = values.mapping(read_text(text), '{"container_name": "solver", "jobs": [...]}')
    return _Translator(top).translation()


def read_text(text: str) -> Document:
    try:
        return read_json(text)
    except RepeatedKey:
        raise
    except Invalid:
        return read_literal(text)


class _Translator:
    def __init__(self, top: Keys) -> None:
        self._top = top
        self._warnings: dict[str, None] = {}
        self._task_seconds = under("single_task_duration", _seconds, top.get("single_task_duration") or "300")

    def translation(self) -> Translation:
        top = self._top
        self._warn_unused(top, _EXPERIMENT_KEYS)
        service, runtime = self._runtime()
        inherited = Argv(under("command", _words, top.get("command")), [])
        jobs = under("jobs", partial(self._jobs, inherited), top.get("jobs"))
        self._limit_replicas(jobs)
        document: Keys = {"name": service}
        if deadline := under("experiment_deadline", _seconds, top.get("experiment_deadline") or "0"):
            document["deadline"] = _duration(deadline)
        document |= {"defaults": runtime | {"retries": 3, "retry_delay": "10s"}, "jobs": jobs}
        tags = {SERVICE_TAG: service, TASK_SECONDS_TAG: str(self._task_seconds)}
        return Translation(document, list(self._warnings), tags=tags)

    def _runtime(self) -> tuple[str, Keys]:
        """The service's name, and the job keys that say where tasks run."""
        top = self._top
        if top.get("container_name"):
            service = under("container_name", values.word, top["container_name"])
            for key in ("image_url", "reserve_cpu", "reserve_memory"):
                if top.get(key):
                    self._warn(
                        f"`{key}` is not used: tasks run in the container {service}, which is already up."
                    )
            return service, {"container": service, "cpus": _CPUS_IN_A_CONTAINER}
        if not top.get("image_url"):
            raise Invalid("it does not say where tasks run; add `container_name` or `image_url`")
        keys = {"image": under("image_url", values.word, top["image_url"])}
        for key, ours, read in (
            ("reserve_cpu", "cpus", values.cpu_millis),
            ("reserve_memory", "memory", values.size),
        ):
            if top.get(key):
                under(key, read, top[key])
                keys[ours] = top[key]
        if "memory" in keys:
            self._warn("`reserve_memory` is a limit here as well: a task that uses more is stopped.")
        return keys["image"], keys

    def _limit_replicas(self, jobs: dict[str, Keys]) -> None:
        if self._top.get("replica_min"):
            self._warn(
                "`replica_min` is not used: Rota starts a container for each job, and keeps none idle."
            )
        if self._top.get("replica_max"):
            most = under("replica_max", values.whole(1), self._top["replica_max"])
            first = next(iter(jobs.values()))
            if len(jobs) == 1 and "count" in first:
                first["max_parallel"] = most
            elif len(jobs) > most or any("count" in job for job in jobs.values()):
                self._warn(
                    "`replica_max` is not used for a list of jobs: bound them with `rota policy` instead."
                )

    def _jobs(self, inherited: Argv, value: Document) -> dict[str, Keys]:
        jobs: dict[str, Keys] = {}
        for path, entry in _entries(value, "jobs"):
            try:
                name = under("id", values.job_name, entry.get("id"))
                if name in jobs:
                    raise Invalid(f"two jobs have the id {quote(name)}; rename one", ("id",))
                jobs[name] = self._job(inherited, entry)
            except Invalid as error:
                raise error.within(*path) from None
        return jobs

    def _job(self, inherited: Argv, entry: Keys) -> Keys:
        self._warn_unused(entry, (*_TASK_KEYS, "tasks"))
        tasks = under("tasks", partial(self._tasks, _argv(inherited, entry)), entry.get("tasks"))
        job: Keys = {"tasks": tasks}
        job["estimate"] = _duration(self._task_seconds * sum(task.get("count", 1) for task in tasks))
        if "count" in entry:
            job["count"] = under("count", values.whole(1, MAX_JOBS), entry["count"])
        return job

    def _tasks(self, inherited: Argv, value: Document) -> list[Keys]:
        tasks = []
        for path, entry in _entries(value, "tasks"):
            try:
                self._warn_unused(entry, _TASK_KEYS)
                tasks.append(_task(_argv(inherited, entry), entry))
            except Invalid as error:
                raise error.within(*path) from None
        return tasks

    def _warn_unused(self, entry: Keys, known: Collection[str]) -> None:
        for key in entry:
            if key not in known or (key == "params" and entry[key]):
                self._warn(f"The key {quote(key)} is not used.")

    def _warn(self, sentence: str) -> None:
        self._warnings[sentence] = None


def _entries(value: Document, what: str) -> list[tuple[tuple[int, ...], Keys]]:
    """The entries of `jobs` or `tasks`, each with its path. The value is a list, or one object with a
    `count`.
    """
    if not value or isinstance(value, str):
        raise Invalid(f"there are no {what}; give a list of them, or one with a `count`")
    read = partial(values.mapping, example='{"id": "first"}')
    if isinstance(value, dict):
        return [((), value)]
    return [((at,), under(at, read, entry)) for at, entry in enumerate(value)]


def _task(argv: Argv, entry: Keys) -> Keys:
    if not argv.command + argv.data:
        raise Invalid("this task has no `command`, and inherits none; add one")
    task: Keys = {"name": under("id", values.name, entry.get("id")), "command": argv.command + argv.data}
    if "count" in entry:
        count = under("count", values.whole(1, MAX_TASKS), entry["count"])
        task |= {"count": count} if count > 1 else {"name": f"{task['name']}_0"}
    return task


def _argv(inherited: Argv, entry: Keys) -> Argv:
    """An entry's command line. An empty `command` inherits the parent's, but an empty `data` overrides it."""
    command = under("command", _words, entry.get("command")) or inherited.command
    return Argv(command, under("data", _words, entry["data"]) if "data" in entry else inherited.data)


def _words(value: Document) -> list[str]:
    if isinstance(value, list):
        return [under(at, values.text, word) for at, word in enumerate(value)]
    return [values.text(value)] if value else []


def _seconds(value: Document) -> float:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(?:# ?([smhd]))?", values.word(value).lower())
    if match is None:
        raise Invalid(f'{quote(value)} is not a duration; write seconds, or "70#m" with s, m, h or d')
    return float(match[1]) * _UNIT_SECONDS[match[2] or "s"]


def _duration(seconds: float) -> str:
    return f"{seconds:.3f}".rstrip("0").removesuffix(".") + "s"
