"""Join JavaScript modules into one, since a request for each of fifty costs a browser more than running them.

Each becomes a function that returns its exports, after those that it imports. Only the forms of `import` and
`export` below are understood, so an export is never a `let`, and modules never import each other in a circle.
"""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field

_START = r"(?<![^\n;}])"
"""Of a statement. Minified libraries have many on a line."""
_FROM = re.compile(rf'{_START}(import|export) ?(\{{[^}}]*\}}|\w+) ?from ?"([^"]+)";')
_LISTED = re.compile(rf"{_START}export ?(\{{[^}}]*\}});?")
_DECLARED = re.compile(rf"{_START}export ((?:const|class|(?:async )?function\*?) (\w+))")
_DEFAULT = re.compile(rf"{_START}export default ")
_OTHER = re.compile(rf"{_START}(?:import|export)[ {{*].{{0,60}}")


@dataclass
class _Module:
    name: str
    text: str = ""
    variable: str = ""
    """That holds its exports, in the joined module."""
    exports: dict[str, str] = field(default_factory=dict)
    """The expression for each name."""
    wanted: set[str] = field(default_factory=set)
    """Only these are returned, since what looks like an export may be in a comment."""

    def use(self, name: str) -> str:
        if name not in self.exports:
            raise ValueError(f"{self.name} does not export {name}")
        self.wanted.add(name)
        return f"{self.variable}.{name}"

    def written(self) -> str:
        exports = ", ".join(f"{name}: {self.exports[name]}" for name in sorted(self.wanted))
        return f"// {self.name}\nconst {self.variable} = (() => {{\n{self.text}\nreturn {{ {exports} }};\n}})();\n"


def joined(entry: str, read: Callable[[str], str]) -> str:
    """One module that does what `entry` does. `read` gives the text of a module by its path."""
    joiner = _Joiner(read)
    joiner.add(entry, ())
    return "\n".join(module.written() for module in joiner.modules.values())


def _pairs(names: str) -> list[tuple[str, str]]:
    """Both names of each in `{a, b as c}`. A bare name stands for the default."""
    listed = names.strip("{}").split(",") if names.startswith("{") else [f"default as {names}"]
    return [(words[0], words[-1]) for words in map(str.split, listed) if words]


class _Joiner:
    def __init__(self, read: Callable[[str], str]) -> None:
        self._read = read
        self.modules: dict[str, _Module] = {}
        """Each after those that it imports."""

    def add(self, name: str, importers: tuple[str, ...]) -> _Module:
        if name in importers:
            raise ValueError(f"{name} imports itself, through {importers[-1]}")
        if name not in self.modules:
            module = self.modules[name] = self._rewritten(name, importers)
            module.variable = f"$module{len(self.modules)}"
        return self.modules[name]

    def _rewritten(self, name: str, importers: tuple[str, ...]) -> _Module:
        module = _Module(name)

        def take(found: re.Match[str]) -> str:
            verb, names, path = found.groups()
            source = self.add(posixpath.normpath(posixpath.join(name, "..", path)), (*importers, name))
            taken = {ours: source.use(theirs) for theirs, ours in _pairs(names)}
            if verb == "export":
                module.exports |= taken
                return ";"
            return f"const {', '.join(map(' = '.join, taken.items()))};"

        def give_listed(found: re.Match[str]) -> str:
            module.exports |= {public: own for own, public in _pairs(found[1])}
            return ";"

        def give_declared(found: re.Match[str]) -> str:
            module.exports[found[2]] = found[2]
            return found[1]

        def give_default(_: re.Match[str]) -> str:
            module.exports["default"] = "$default"
            return "const $default = "

        text = _LISTED.sub(give_listed, _FROM.sub(take, self._read(name)))
        module.text = _DEFAULT.sub(give_default, _DECLARED.sub(give_declared, text))
        if other := _OTHER.search(module.text):
            raise ValueError(f"{name} has a form that cannot be joined: {other[0]}")
        return module
