"""The output of several jobs in one stream, each line after its job's name.

A line is held until it is whole, so that jobs cannot break into each other's. A progress bar, which redraws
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
    """What a job has written since its last newline."""

    attempt: int
    text: bytes = b""
    """Since the last carriage return."""
    drawn: bytes | None = None
    """The last redraw that was shown. None for a line that has had no carriage return."""


def for_file(outputs: Iterable[Output]) -> Iterator[bytes]:
    """Every redraw gets the label. The newest one ends in a newline, so that a reader of lines sees it now."""
    for label, lines, redraws in _split(outputs):
        lines = [*lines, redraws] if redraws else lines
        yield b"".join(b"\r".join(label + text for text in line) + b"\n" for line in lines if line)


def for_terminal(outputs: Iterable[Output]) -> Iterator[bytes]:
    """Each job's progress bar keeps a row of its own, below the whole lines."""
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
    """For each piece of output: its label, the lines that it ends, and the redraws of the line still open.

    A line is the list of its redraws that were not given before, so a plain line is a list of one.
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
    """Add text that has no newline, and give the redraws that are new."""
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
