"""Redraw lines in place in a terminal, for progress displays and `--watch`."""

import os
import re
import threading
import time
from collections.abc import Callable
from typing import ClassVar, Self, TextIO, TypeVar

import click

from rota.cli.display.output import print_json, width

WATCH_SECONDS = 1.0

T = TypeVar("T")

_STYLE = re.compile(r"(\x1b\[[0-9;]*m)")


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class Screen:
    """A region at the bottom of a terminal that is redrawn in place. It is erased on exit, unless `keep`."""

    _current: ClassVar["Screen | None"] = None
    _notices: ClassVar[list[str]] = []
    _lock = threading.RLock()

    def __init__(self, stream: TextIO, keep: bool = False) -> None:
        self._stream = stream
        self._keep = keep
        self._drawn = 0
        self._lines: list[str] = []

    @classmethod
    def show_notices(cls, notices: list[str]) -> bool:
        """Show these lines above the active screen, from any thread. Returns False if no screen is active."""
        with cls._lock:
            changed, cls._notices = notices != cls._notices, notices
            if cls._current and changed:
                cls._current.draw(cls._current._lines)
            return cls._current is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if not self._keep:
                self._write([])
            Screen._current = None

    def draw(self, lines: list[str]) -> None:
        with self._lock:
            Screen._current, self._lines = self, lines
            self._write([*self._notices, *lines])

    def _write(self, lines: list[str]) -> None:
        """Overwrite the last drawing. Text that would wrap or scroll is cut, since it could not be erased."""
        columns, rows = os.get_terminal_size(self._stream.fileno())
        shown = [_cut(line, (columns or 80) - 1) for line in lines[: (rows or 24) - 1]]
        up = f"\r\x1b[{self._drawn}A" if self._drawn else ""
        self._stream.write(up + "".join(f"{line}\x1b[K\n" for line in shown) + "\x1b[J" * bool(up))
        self._stream.flush()
        self._drawn = len(shown)


def _cut(line: str, columns: int) -> str:
    pieces = _STYLE.split(line)
    for at in range(0, len(pieces), 2):
        pieces[at] = pieces[at][:columns]
        while width(pieces[at]) > columns:
            pieces[at] = pieces[at][:-1]
        columns -= width(pieces[at])
    return "".join(pieces)


def present(fetch: Callable[[], T], render: Callable[[T], list[str]], as_json: bool, watch: bool) -> None:
    """Fetch and print a result. With `watch`, keep redrawing it, or outside a terminal print each change."""
    stream = click.get_text_stream("stdout")
    last = None
    with Screen(stream, keep=True) as screen:
        while True:
            answer = fetch()
            if watch and not as_json and is_terminal(stream):
                screen.draw(render(answer))
            elif answer != last and as_json:
                print_json(answer)
            elif answer != last:
                click.echo("\n".join(render(answer) + [""] * watch))
            if not watch:
                return
            last = answer
            time.sleep(WATCH_SECONDS)
