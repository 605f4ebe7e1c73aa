"""Merge several jobs' output into one stream, with each line prefixed by its job's name.

A line is buffered until it is complete, so that jobs' lines do not mix. A progress bar, which redraws
its line with a carriage return and may never end it, is shown at once.
"""

import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rota.cli.display.output import safe, shorten
from rota.sdk.sockets import Output

MAX_LINE_BYTES = 64 * 1024

_ESCAPE_SEQUENCE = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")
_CURSOR_CONTROL = re.compile(rb"\x1b\[[0-9;]*[A-K]")


@dataclass
class _OpenLine:
    """A job's unfinished line: its output since its last newline."""

    attempt: int
    text: bytes = b""
    """The text since the line's last carriage return."""
    drawn: bytes | None = None
    """The last redraw that was shown. None for a line that has had no carriage return."""


def for_file(outputs: Iterable[Output]) -> Iterator[bytes]:
    """Label output for a file or a pipe.

    Each redraw of a progress bar gets the label. The newest ends in a newline, so that a program that reads
    lines sees it at once.
    """
    for label, lines, redraws in _split(outputs):
        lines = [*lines, redraws] if redraws else lines
        yield b"".join(b"\r".join(label + text for text in line) + b"\n" for line in lines if line)


def for_terminal(outputs: Iterable[Output]) -> Iterator[bytes]:
    """Label output for a terminal. Each job's progress bar keeps its own row, below the finished lines."""
    bars: dict[bytes, bytes] = {}
    rows = 0
    for label, lines, redraws in _split(outputs):
        screen = [b"\x1b[%dA\x1b[J" % rows] if rows else []
        for line in lines:
            bar = bars.pop(label, b"")
            screen.append(label + _CURSOR_CONTROL.sub(b"", line[-1] if line else bar) + b"\n")
        if redraws:
            bars[label] = redraws[-1]
        columns, height = shutil.get_terminal_size()
        while len(bars) > max(1, height - 2):  # the cursor cannot go up past the top of the screen
            oldest = next(iter(bars))
            screen.append(_row(oldest + bars.pop(oldest), columns))
        rows = len(bars)
        yield b"".join([*screen, *(_row(name + bar, columns) for name, bar in bars.items())])


def _row(text: bytes, columns: int) -> bytes:
    """Plain text that does not wrap, so that it takes exactly one row."""
    plain = _ESCAPE_SEQUENCE.sub(b"", text).decode(errors="replace").expandtabs()
    return b"\x1b[?7l" + shorten(safe(plain), max(2, columns)).encode() + b"\x1b[?7h\n"


def _split(outputs: Iterable[Output]) -> Iterator[tuple[bytes, list[list[bytes]], list[bytes]]]:
    """For each chunk of output, yield its label, the lines that it completes, and the open line's redraws.

    A redraw is the text between two carriage returns. A line is given as the list of its redraws that were
    not yielded before, so a plain line is a list of one.
    """
    open_lines: dict[bytes, _OpenLine] = {}
    for output in outputs:
        label = f"[{output.job.partition('/')[2]}{f' rank {output.rank}' if output.rank else ''}] ".encode()
        line, lines = open_lines.pop(label, None), []
        if line and line.attempt != output.attempt:
            line, lines = None, [_end(line, b"")]
        *ended, rest = output.data.split(b"\n")
        for text in ended:
            lines.append(_end(line, text) if line or b"\r" in text else [text])
            line = None
        line = line or _OpenLine(output.attempt)
        redraws = _redraws(line, rest)
        if len(line.text) > MAX_LINE_BYTES:
            lines.append(redraws + _end(line, b""))
            redraws = []
        elif line.text or line.drawn is not None:
            open_lines[label] = line
        yield label, lines, redraws
    for label, line in open_lines.items():
        yield label, [_end(line, b"")], []


def _end(line: _OpenLine | None, text: bytes) -> list[bytes]:
    line = line or _OpenLine(0)
    redraws = _redraws(line, text)
    return redraws if line.drawn else [line.text]


def _redraws(line: _OpenLine, text: bytes) -> list[bytes]:
    """Append text without a newline to the open line, and return its redraws that were not yet shown."""
    was_shown = bool(line.text) and line.text == line.drawn
    pieces = (line.text + text).split(b"\r")
    line.text = pieces[-1]
    if len(pieces) == 1 and line.drawn is None:
        return []
    if was_shown and pieces[0] == line.drawn:
        del pieces[0]
    redraws = [piece for piece in pieces if piece]
    line.drawn = redraws[-1] if redraws else line.drawn or b""
    return redraws
