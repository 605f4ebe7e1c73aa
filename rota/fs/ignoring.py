"""Patterns in the syntax of `.gitignore`, for a walk that tests each folder before it descends."""

import re
from collections.abc import Iterable
from contextlib import suppress

from pathspec import GitIgnoreSpec


class Patterns:
    """A list of ignore patterns. As in git, each decides only the path that it matches, and a malformed one
    matches nothing.

    pathspec alone applies a folder's pattern to everything below it, so `!logs/` would un-ignore `logs/a.key`
    too.
    """

    def __init__(self, lines: Iterable[str]) -> None:
        self._last_first = [rule for line in lines for rule in _compile(line)][::-1]

    def ignore(self, path: str, is_folder: bool) -> bool | None:
        """Whether the last matching pattern ignores the path, or None if no pattern matches."""
        path += "/" * is_folder
        return next((ignores for regex, ignores in self._last_first if regex.search(path)), None)


def _compile(line: str) -> list[tuple[re.Pattern[str], bool]]:
    line = re.sub(r"/\*\*(/?) *$", r"/**/*\1", line)  # `dir/**` matches the contents, not `dir` itself
    with suppress(ValueError, re.error):
        return [
            (re.compile(rf"(?:{pattern.regex.pattern})\Z"), pattern.include)
            for pattern in GitIgnoreSpec.from_lines([line]).patterns
            if pattern.regex is not None and pattern.include is not None
        ]
    return []
