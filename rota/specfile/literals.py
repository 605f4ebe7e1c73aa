"""Warn about text such as `$HOME` or `{lr}` that looks as if Rota would expand it, but is passed on as typed.

The checks run on the document as the user wrote it. So a default is reported only once, and data from
`pass_env` or a file of lines is never checked. Malformed values are skipped, since validation reports them.
"""

import re
from collections.abc import Collection, Iterator
from itertools import islice

from rota.schemas.base.units import quote
from rota.schemas.spec.inline_code import interpreter_of_next, shell_text_position
from rota.specfile.document import Document
from rota.specfile.readers.axes import RANGE

MAX_WARNINGS = 10
MAX_SHOWN_CHARACTERS = 80

_REFERENCE = re.compile(r"\$(?:\{([A-Za-z_]\w*)[^{}]{0,80}\}|([A-Za-z_]\w*))")
_HOME = re.compile(r"(?:^|(?<=:))~(?=/|$)")
_RANGE = re.compile(rf"\{{?{RANGE}\}}?")
_NUMBERS = re.compile(r"-?[0-9.]+(e-?[0-9]+)?( +-?[0-9.]+(e-?[0-9]+)?)+")
_GLOB = re.compile(r"\S*\*\S*\.\w+|\S*/\*")
_SHELL_OPERATORS = frozenset(("|", "||", "&&", ">", ">>", "<", "2>&1"))
_PATH_FIXES = {
    "workdir": "start a string command with `cd {value} &&`",
    "mounts": "write the path out; to choose a folder for each job, mount their parent",
    "outputs": "write the path out; each job gets its own folder under it, in $ROTA_OUTPUT_DIR",
    "image": "write a job for each image",
}

Keys = dict[str, Document]


def literal_warnings(document: Document) -> list[str]:
    found = list(islice(_in_experiment(_mapping(document)), MAX_WARNINGS + 1))
    return found if len(found) <= MAX_WARNINGS else [*found[:-1], "There are more warnings like these."]


def _in_experiment(document: Keys) -> Iterator[str]:
    yield from _in_path("outputs", "outputs", document.get("outputs"))
    defaults = _mapping(document.get("defaults"))
    yield from _in_values("defaults", defaults)
    defaults_warned = False
    for name, job in _mapping(document.get("jobs")).items():
        keys = _mapping(job)
        yield from _in_values(f"jobs.{name}", keys)
        if "command" in keys or "tasks" in keys:
            yield from _in_commands(f"jobs.{name}", keys, defaults)
        elif not defaults_warned:
            for warning in _in_commands("defaults", defaults | keys, defaults):
                defaults_warned = True
                yield warning


def _in_values(where: str, keys: Keys) -> Iterator[str]:
    for name, value in _mapping(keys.get("env")).items():
        if isinstance(value, str) and (found := _REFERENCE.search(value) or _HOME.search(value)):
            yield (
                f"{where}.env.{name}: {quote(found[0])} stays as typed. To have it expanded, "
                f"start a string command with `export {name}={_for_shell(value)};`."
            )
    for key in ("workdir", "mounts", "image"):
        if key in keys:
            yield from _in_path(f"{where}.{key}", key, keys[key])
    if "grid" in keys:
        yield from _in_grid(f"{where}.grid", keys["grid"])


def _in_path(where: str, key: str, value: Document) -> Iterator[str]:
    for path in _texts(value):
        found = _REFERENCE.search(path) or (_HOME.search(path) if key == "workdir" else None)
        if found:
            fix = _PATH_FIXES[key].replace("{value}", _for_shell(path))
            yield f"{where}: {quote(found[0])} stays as typed. Instead, {fix}."


def _in_grid(where: str, grid: Document) -> Iterator[str]:
    warned: set[str] = set()
    for name, axis in _axes(grid):
        for value in _texts(axis) if name not in warned else ():
            if fix := _grid_fix(name, value):
                warned.add(name)
                yield f"{where}.{name}: {quote(value)} stays as typed, and is one value. {fix}."
                break


def _grid_fix(name: str, value: str) -> str | None:
    if len(value) > MAX_SHOWN_CHARACTERS:
        return None
    if found := _RANGE.fullmatch(value):
        return (
            f"A range works only as a whole axis, as in `{name}: {found[1]}..{found[2]}`; "
            "in a list, write each number"
        )
    if _NUMBERS.fullmatch(value):
        return f"Put commas between values, as in `[{', '.join(value.split())}]`"
    if "*" in value and _GLOB.fullmatch(value):
        return f"For a job for each file, list them in a file, and write `{name}: {{lines: FILE}}`"
    if "$" in value and _REFERENCE.search(value):
        return "Combine variables in the command"
    return None


def _axes(grid: Document) -> Iterator[tuple[str, Document]]:
    """Each parameter with its values. An axis that is one valid range is left out."""
    rows = list(grid) if isinstance(grid, list) else []
    for name, axis in _mapping(grid).items():
        if isinstance(axis, list) and axis and isinstance(axis[0], dict):
            rows += axis
        elif isinstance(axis, str) and _RANGE.fullmatch(axis):
            yield name, None
        else:
            yield name, axis
    for row in rows:
        yield from _mapping(row).items()


def _in_commands(where: str, keys: Keys, defaults: Keys) -> Iterator[str]:
    tasks = keys.get("tasks")
    commands = [("command", keys.get("command"))] + [
        (f"tasks[{at}]", task.get("command") if isinstance(task, dict) else task)
        for at, task in enumerate(tasks if isinstance(tasks, list) else [])
    ]
    axes = dict(_axes(keys.get("grid", defaults.get("grid"))))
    if any("csv" in _mapping(axis) for axis in axes.values()):
        return  # the file's columns are parameters too, and are not known here
    parameters = {*axes, *_mapping(keys.get("search", defaults.get("search")))}
    for key, command in commands:
        if isinstance(command, list):
            variables = {*parameters, *_mapping(keys.get("env")), *_mapping(defaults.get("env"))}
            problem = _in_list(_texts(command), parameters, variables)
        else:
            problem = _in_template(command, parameters) if isinstance(command, str) else None
        if problem:
            yield f"{where}.{key}: {problem}."


def _in_list(words: list[str], parameters: Collection[str], variables: Collection[str]) -> str | None:
    script = shell_text_position(words) if words else None
    for at, word in enumerate(words):
        if word in _SHELL_OPERATORS:
            return f"{quote(word)} is an argument, since a list has no shell. Write the command as one string"
        if not ("$" in word or "{" in word) or at == script or interpreter_of_next(words[:at][-65:]):
            continue
        for found in _REFERENCE.finditer(word):
            name = found[1] or found[2]
            if name in parameters and found[2]:
                return f"{quote(found[0])} stays as typed, since a list has no shell. Write `${{{name}}}`"
            is_replaced = name in parameters and found[0] == f"${{{name}}}"
            if not is_replaced and (found[1] or name in variables or name.startswith("ROTA_")):
                known = ", ".join(f"${{{each}}}" for each in sorted(parameters)[:8]) or "a grid's ${name}"
                return (
                    f"{quote(found[0])} stays as typed, since in a list Rota replaces only {known}. "
                    "For other variables, write the command as one string"
                )
        if problem := _in_template(word, parameters):
            return problem
    return None


def _in_template(text: str, parameters: Collection[str]) -> str | None:
    """Warn of `{lr}` or `{{ lr }}`, other tools' syntax for a parameter. Text with quotes is skipped: it may
    be a format string.
    """
    if parameters and "'" not in text and '"' not in text:
        for found in re.finditer(r"(?<![${])\$?\{\{ ?(\w+) ?\}\}|(?<![${])\{(\w+)\}", text):
            if (name := found[1] or found[2]) in parameters:
                return f"{quote(found[0])} stays as typed. For the grid's value, write `${{{name}}}`"
    return None


def _for_shell(value: str) -> str:
    """The value as shell text that expands its variables."""
    if len(value) > MAX_SHOWN_CHARACTERS or not value.isprintable() or re.search(r'["`\\]|\$\(', value):
        return '"..."'
    return '"' + _HOME.sub("$HOME", value) + '"'


def _mapping(value: Document) -> Keys:
    return value if isinstance(value, dict) else {}


def _texts(value: Document) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
