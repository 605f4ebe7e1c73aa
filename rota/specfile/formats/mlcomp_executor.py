"""Translate one MLComp executor into a job. Its extra keys and grid values become environment variables."""

import re
from collections.abc import Iterable, Iterator, Sequence

from rota.schemas.base import codec
from rota.schemas.base.units import quote
from rota.specfile.document import Document, Invalid, nearest
from rota.specfile.readers import values
from rota.specfile.readers.values import under

Keys = dict[str, Document]

_BUILT_IN = ("bash", "click")
_PLACING_KEYS = ("gpu", "cpu", "memory", "distr", "single_node", "computer")
_STRUCTURE_KEYS = ("type", "depends", "env", "grid")

# The script that runs a `click` executor. Its arguments are the module, the command's name, and the names of
# the environment variables to pass as options.
_RUN_CLICK = """\
import importlib, json, os, sys
module, name, *keys = sys.argv[1:]
command = getattr(importlib.import_module(module), name)
options = {option.name: option for option in command.params}
given = {}
for key in keys:
    if key not in options:
        print(f"warning: {module}.{name} has no option {key}", file=sys.stderr)
    elif key in os.environ:
        several = options[key].multiple or options[key].nargs != 1
        given[key] = json.loads(os.environ[key]) if several else os.environ[key]
command.main([], name, default_map=given)
"""


class Executors:
    """Translates the executors of one MLComp file into jobs, and collects the warnings."""

    def __init__(self, flags: Sequence[str]) -> None:
        """`flags` are the values of `--executor TYPE=COMMAND`. As in MLComp, types are case-insensitive."""
        self.warnings: set[str] = set()
        self._plug_ins: dict[str, str] = {}
        for flag in flags:
            kind, _, command = flag.partition("=")
            if not kind.strip() or not command.strip():
                raise Invalid(f"`--executor` takes TYPE=COMMAND, not {quote(flag)}")
            self._plug_ins[kind.strip().lower()] = command

    def warn(self, sentence: str) -> None:
        self.warnings.add(sentence)

    def require_types(self, graphs: Iterable[dict[str, Keys]]) -> None:
        """Raise one error that lists every executor type with no command."""
        kinds = [keys.get("type") for graph in graphs for keys in graph.values()]
        known = (*_BUILT_IN, *self._plug_ins)
        missing = dict.fromkeys(kind for kind in kinds if isinstance(kind, str) and kind.lower() not in known)
        if missing:
            flags = " ".join(f"--executor {kind[:60]}=COMMAND" for kind in missing)
            names = ", ".join(map(quote, missing))
            raise Invalid(f"Rota cannot run MLComp's plug-ins ({names}); say what runs each with {flags}")

    def job(self, keys: Keys, names: dict[str, str]) -> Keys:
        """Translate one executor's keys. `names` maps each executor of the same graph to its job's name."""
        kind = under("type", values.word, keys.get("type")).lower()
        grid = under("grid", read_grid, keys["grid"]) if keys.get("grid") else {}
        varied = [name for key, axis in grid.items() for name in _names(key, axis)]
        if fixed := [name for name in varied if name in _PLACING_KEYS]:
            raise Invalid(
                f"the jobs of a grid share their `{fixed[0]}`; move it to the file's own grid", ("grid",)
            )
        used_up = () if kind in self._plug_ins else ("command", "module") if kind == "click" else ("command",)
        own = {key: keys[key] for key in keys if key not in (*_STRUCTURE_KEYS, *_PLACING_KEYS, *used_up)}
        env = {name: value for name, value in _flatten(own) if name not in varied}

        if kind == "click" and kind not in self._plug_ins:
            target = [under(key, values.word, keys.get(key)) for key in ("module", "command")]
            command: Document = ["python3", "-c", _RUN_CLICK, *target, *env, *varied]
        else:
            text = self._plug_ins.get(kind) or under("command", values.text, keys.get("command"))
            env |= {key: keys[key] for key in _PLACING_KEYS if key in keys and f"${key}" in text}
            command = _with_variables(text, [*env, *varied])
        env |= under("env", values.pairs, keys.get("env") or {})
        needs = under("depends", lambda value: _needs(value, names), keys.get("depends") or [])
        job = {"command": command, "needs": needs, "grid": grid, "env": env} | self._placing(keys)
        return {key: value for key, value in job.items() if value}

    def _placing(self, keys: Keys) -> Keys:
        job: Keys = {"cpus": keys.get("cpu"), "node": keys.get("computer")}
        if keys.get("cpu"):
            under("cpu", values.cpu_millis, keys["cpu"])
        if keys.get("memory"):
            job["memory"] = under("memory", _gigabytes, keys["memory"])
            self.warn("`memory` is a limit here as well: a job that uses more is stopped.")
        least, most = under("gpu", _gpus, keys.get("gpu") or "0")
        amount = str(least) if least == most else f"{least}..{most}"
        if most > 1 and under("distr", values.boolean, keys.get("distr") or "true"):
            one_node = under("single_node", values.boolean, keys.get("single_node") or "true")
            return job | {"gpus": "1", "ranks": amount, "placement": "one_node" if one_node else "pack"}
        return job | {"gpus": amount if most else None}


def read_grid(value: Document) -> Keys:
    """Convert MLComp's list of grid axes into Rota's mapping of axes."""
    if not isinstance(value, list):
        raise Invalid("a list of axes is expected here; write it like [{lr: [0.1, 0.01]}, {fold: 0-4}]")
    grid: Keys = {}
    for at, axis in enumerate(value):
        for name, choices in under(at, _axes, axis):
            name = name or f"rows{at}"
            if name in grid:
                raise Invalid(f"{quote(name)} is set by an earlier axis too; keep one", (at,))
            grid[name] = choices
    return grid


def _axes(axis: Document) -> list[tuple[str | None, Document]]:
    if isinstance(axis, list):
        return [(None, [dict(_flatten(values.mapping(row, "{lr: 0.1, batch: 32}"))) for row in axis])]
    found: list[tuple[str | None, Document]] = []
    for key, choices in values.mapping(axis, "{lr: [0.1, 0.01]}").items():
        if key in ("_file", "_folder"):
            raise Invalid("Rota cannot read axes from other files; write their values here", (key,))
        if isinstance(choices, list):
            choices = [_text(choice) for choice in choices]
        elif isinstance(choices, str):
            choices = re.sub(r"^([0-9]+) ?- ?([0-9]+)$", r"\1..\2", choices)
        found.append((_variable(key), choices))
    return found


def _names(key: str, axis: Document) -> list[str]:
    if isinstance(axis, list) and axis and isinstance(axis[0], dict):
        return list(dict.fromkeys(name for row in axis for name in row))
    return [key]


def _variable(key: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])", "_", key)


def _text(value: Document) -> str:
    return value if isinstance(value, str) else "" if value is None else codec.encode(value).decode()


def _flatten(keys: Keys, prefix: str = "") -> Iterator[tuple[str, str]]:
    """`args: {config: a.yml}` gives `args_config`. A list is given as JSON."""
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}_")
        else:
            yield _variable(prefix + key), _text(value)


def _with_variables(command: str, names: list[str]) -> str:
    """Rewrite MLComp's `$key` as a shell variable. MLComp substitutes it as text, so even within single
    quotes.
    """
    if not names:
        return command
    key = re.compile(rf"\$({'|'.join(sorted(names, key=len, reverse=True))})(\w?)")

    def rewrite(piece: re.Match[str]) -> str:
        if piece[0].startswith("'"):
            return key.sub(r"""'"${\1}"'\2""", piece[0])
        return key.sub(lambda found: f"${{{found[1]}}}{found[2]}" if found[2] else found[0], piece[0])

    return re.sub(r"""'[^']*'|"(?:\\.|[^"\\])*"|(?:\\.|[^'"\\])+""", rewrite, command, flags=re.DOTALL)


def _needs(value: Document, names: dict[str, str]) -> list[str]:
    needed = values.listed(values.word)(value)
    for key in needed:
        if key not in names:
            near = nearest(key, names)
            raise Invalid(
                f"there is no executor {quote(key)}; " + (f"did you mean `{near}`?" if near else "name one")
            )
    return [names[key] for key in needed]


def _gpus(value: Document) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,4})(?: ?- ?([0-9]{1,4}))?", values.word(value))
    if match is None or (match[2] and not 0 < int(match[1]) <= int(match[2])):
        raise Invalid(f"{quote(value)} is not a number of GPUs; write it like 1, or 2-4")
    return int(match[1]), int(match[2] or match[1])


def _gigabytes(value: Document) -> str:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", values.word(value)):
        raise Invalid(f"{quote(value)} is not a number of gigabytes; write it like 0.5 or 8")
    return f"{value}G"
