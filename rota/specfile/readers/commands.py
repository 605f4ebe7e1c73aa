"""Readers of `command` and `tasks`."""

from rota.schemas.spec.experiment import MAX_TASKS, TaskSpec
from rota.specfile.document import Document, Invalid
from rota.specfile.readers import values
from rota.specfile.readers.values import under


def command(value: Document) -> str | list[str]:
    if isinstance(value, list):
        words = [under(at, values.text, word) for at, word in enumerate(value)]
        if words and words[0]:
            return words
    elif value is not None and values.text(value).strip():
        return values.text(value)
    raise Invalid("it is empty; give the command to run")


def tasks(value: Document) -> list[TaskSpec]:
    if not isinstance(value, list) or not value:
        raise Invalid("a list of tasks is expected here; write it like [{name: first, command: ./first.sh}]")
    found: dict[str, TaskSpec] = {}
    for at, item in enumerate(value):
        entry = item if isinstance(item, dict) else {"command": item}
        task = under(at, _task, {"name": f"task{at}", **entry})
        if task.name in found:
            raise Invalid(f"two tasks are named {task.name!r}; rename one", (at, "name"))
        found[task.name] = task
    if sum(task.count for task in found.values()) > MAX_TASKS:
        raise Invalid(f"a job may have {MAX_TASKS:,} tasks at most; use a grid for more")
    return list(found.values())


def _task(entry: dict[str, Document]) -> TaskSpec:
    values.only_keys(entry, ("name", "command", "count"))
    if "command" not in entry:
        raise Invalid("this task has no `command`; add one")
    return TaskSpec(
        name=under("name", values.name, entry["name"]),
        command=under("command", command, entry["command"]),
        count=under("count", values.whole(1, MAX_TASKS), entry["count"]) if "count" in entry else 1,
    )
