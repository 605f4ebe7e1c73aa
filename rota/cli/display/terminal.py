"""The caller's terminal: its size, and raw mode."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

DEFAULT_SIZE = (24, 80)
_LEAVE_FULL_SCREEN = b"\x1b7\x1b[r\x1b[?1047l\x1b8"
_DEFAULT_MODES = (
    b"\x1b[0m\x1b[?25h\x1b[?1l\x1b>\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l"
)
"""Plain text and a visible cursor; no application keys, mouse or focus reports, or bracketed paste."""


def size() -> tuple[int, int]:
    """The rows and columns of the first standard stream that is a terminal."""
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(descriptor)
            if rows and columns:
                return rows, columns
    return DEFAULT_SIZE


def reset_modes() -> None:
    """Undo what a full-screen program has set, when it could not do so itself."""
    if sys.stdout.isatty():
        with suppress(OSError):  # the terminal has closed
            os.write(1, _LEAVE_FULL_SCREEN + _DEFAULT_MODES + b"\r\n")


def has_raw_mode() -> bool:
    """Whether standard input is a terminal that can pass on single keys. On Windows, input goes a line at a time."""
    return os.isatty(0) and sys.platform != "win32"


@contextmanager
def raw_mode() -> Iterator[None]:
    """Pass every key on as it is typed, Ctrl-C too, and restore the terminal however the block ends."""
    import termios
    import tty

    saved = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSADRAIN)  # which keeps what was typed ahead
        yield
    finally:
        with suppress(termios.error):  # the terminal has closed
            termios.tcsetattr(0, termios.TCSADRAIN, saved)
