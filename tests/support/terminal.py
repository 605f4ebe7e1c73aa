"""A `rota` command on a pseudo-terminal, with an emulated screen to read as a user would."""

import contextlib
import fcntl
import os
import re
import select
import struct
import termios

import pyte

from tests.support.waiting import until

FOREGROUND = ("env", "--default-signal")
"""A wrapper that lets a command take Ctrl-C even if the tests run in the background, where INT is ignored."""


class Terminal:
    """Runs `rota ARGS` as the foreground process of a new terminal. `modes` are that terminal's current settings."""

    def __init__(self, cluster, *args, size=(24, 100), env=None):
        self._keyboard, self._device = os.openpty()
        self._screen = pyte.Screen(*size[::-1])
        self._stream = pyte.ByteStream(self._screen)
        self.resize(*size)
        self.first_modes = self.modes
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._device)
        env = {"TERM": "xterm", "NO_COLOR": "1", **(env or {})}
        self.process = cluster.spawn(*args, wrapper=(*FOREGROUND, "setsid", "--ctty"), env=env, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()
        os.close(self._device)

    @property
    def modes(self):
        return termios.tcgetattr(self._device)

    @property
    def text(self):
        for _ in range(16):
            if select.select([self._keyboard], [], [], 0)[0]:
                self._stream.feed(os.read(self._keyboard, 4096))
        return "\n".join(line.rstrip() for line in self._screen.display)

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def shows(self, pattern):
        """Wait until the screen matches, and return the match."""
        return until(lambda: re.search(pattern, self.text, re.MULTILINE), 40, message=lambda: self.text)

    def wait_for_prompt(self):
        self.shows(r"[#$]\s*\Z")

    def enter(self, line, expected):
        """Type a command at the shell's prompt, and wait for a pattern."""
        self.wait_for_prompt()
        self.type(line + "\r")
        return self.shows(expected)

    def resize(self, rows, columns):
        self._screen.resize(rows, columns)
        fcntl.ioctl(self._keyboard, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def hang_up(self):
        """Close the terminal, as when its window is closed."""
        with contextlib.suppress(AttributeError):
            os.close(self._keyboard)
            del self._keyboard

    def exit_status(self):
        """Wait for the command to end, and check that it has restored the terminal."""
        until(lambda: self.text is None or self.process.poll() is not None, 40, message=lambda: self.text)
        assert self.modes == self.first_modes
        return self.process.returncode
