"""Command lines as getopt_long reads them: `-N2`, `-N 2`, `--nodes=2`, `--nodes 2`, and unique prefixes like `--no`.

Python's own getopt and argparse cannot read an optional value that must be attached, as in `--nice[=N]`.
"""

import sys
from collections.abc import Sequence

from rota.slurm.errors import UsageError

Options = dict[str, str]
"""Each option's last value, by its long name, in the order given. A switch has an empty value."""

VERSION = "slurm 23.02.0"
"""The release whose behaviour these commands follow. Clients parse it, so it is written as Slurm writes it."""


class Parser:
    """Reads one command's options.

    They are declared as words like `N,nodes=`: aliases, then the name, then `=` if it takes a value, `+` if its
    values add up to a comma-separated list, or `?` if its value is optional.
    """

    def __init__(self, usage: str, declared: str, *, ignored: str = "", refused: str = "") -> None:
        self._usage = usage
        self._sections = {"Options": declared, "Ignored, with a warning": ignored, "Refused": refused}
        self._known: dict[str, tuple[str, str]] = {}
        for word in ("help", "usage", "V,version", *f"{declared} {ignored} {refused}".split()):
            kind = word[-1] if word[-1] in "=+?" else ""
            names = word.rstrip("=+?").split(",")
            self._known |= dict.fromkeys(names, (names[-1], kind))

    def parse(self, arguments: Sequence[str], *, intermixed: bool = False) -> tuple[Options, list[str]]:
        """The options and the other words. Unless `intermixed`, the first other word ends the options."""
        options: Options = {}
        words, rest = list(arguments), []
        while words and (word := words.pop(0)) != "--":
            if word.startswith("--"):
                typed, equals, value = word[2:].partition("=")
                name, kind = self._find_long(typed)
                if equals and not kind:
                    raise UsageError(f"option '--{name}' doesn't allow an argument")
                self._store(options, name, kind, value if equals else None, words)
            elif word.startswith("-") and len(word) > 1:
                self._read_letters(options, word[1:], words)
            else:
                rest.append(word)
                if not intermixed:
                    break
        if options.keys() & {"help", "usage", "version"}:
            print(VERSION if "version" in options else self._help())
            sys.exit(0)
        return options, rest + words

    def parse_only_options(self, arguments: Sequence[str]) -> Options:
        options, rest = self.parse(arguments, intermixed=True)
        if rest:
            raise UsageError(f"Unrecognized option: {rest[0]}")
        return options

    def _read_letters(self, options: Options, letters: str, words: list[str]) -> None:
        for at, letter in enumerate(letters):
            if letter not in self._known:
                raise UsageError(f"invalid option -- {letter!r}; --help lists the options")
            name, kind = self._known[letter]
            self._store(options, name, kind, (letters[at + 1 :] or None) if kind else None, words)
            if kind:
                return

    def _find_long(self, typed: str) -> tuple[str, str]:
        typed = typed if typed in self._known else typed.replace("_", "-")
        if len(typed) > 1 and typed in self._known:
            return self._known[typed]
        found = {entry for name, entry in self._known.items() if len(name) > 1 and name.startswith(typed)}
        if len(found) == 1:
            return found.pop()
        if found and typed:
            names = ", ".join(sorted(f"--{name}" for name, _ in found))
            raise UsageError(f"option '--{typed}' is ambiguous; possibilities: {names}")
        raise UsageError(f"unrecognized option {'--' + typed!r}; --help lists the options")

    @staticmethod
    def _store(options: Options, name: str, kind: str, value: str | None, words: list[str]) -> None:
        if value is None and kind in ("=", "+"):
            if not words:
                raise UsageError(f"option '--{name}' requires an argument")
            value = words.pop(0)
        before = options.pop(name, None)
        options[name] = f"{before},{value}" if kind == "+" and before else value or ""

    def _help(self) -> str:
        import textwrap

        paragraphs = [f"Usage: {self._usage}"]
        for title, declared in self._sections.items():
            if listed := "  ".join(map(_spelled, declared.split())):
                paragraphs.append(
                    f"{title}:\n{textwrap.indent(textwrap.fill(listed, 98, break_on_hyphens=False), '  ')}"
                )
        return "\n\n".join([*paragraphs, "This is Rota's command; docs/slurm.md says what differs."])


def _spelled(word: str) -> str:
    names = "|".join(f"{'-' * min(len(name), 2)}{name}" for name in word.rstrip("=+?").split(","))
    return names + {"=": "=VALUE", "+": "=LIST", "?": "[=VALUE]"}.get(word[-1], "")


def items(options: Options, name: str) -> list[str]:
    """The comma-separated items of an option, or none if it was not given."""
    return [item.strip() for item in options.get(name, "").split(",") if item.strip()]
