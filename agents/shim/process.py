"""A shim's command as a process on the node."""

import contextlib
import fcntl
import os
import select
import signal
import struct
import termios
import threading
import time
from collections.abc import Iterator

from rota.agents.errors import StartError
from rota.agents.keeper import family
from rota.agents.keeper.spawn import SpawnFailed, spawn
from rota.agents.keeper.wire import Spawn
from rota.agents.runtimes import signal_targets
from rota.agents.shim.command import END_OF_FILE
from rota.schemas.http.tunnel_frames import MAX_DATA_BYTES, Kind

MAX_DRAINED_BYTES = 2 << 20
"""The most output that is read after the exit. It is more than the pipes hold, and stops a background writer."""
_IUTF8 = 0o40000
_POLL_SECONDS = 0.1


class ProcessCommand:
    """A child process in its own session. With `size` it runs on a new terminal, and otherwise on three pipes."""

    def __init__(self, request: Spawn, size: tuple[int, int] | None) -> None:
        self._rank_id = request.rank_id
        self._has_terminal = size is not None
        self._code: int | None = None
        if size:
            self._input, terminal = os.openpty()
            self._streams, ends = {self._input: Kind.STDOUT}, [terminal] * 3
            self.resize(*size)
            modes = termios.tcgetattr(terminal)
            modes[0] |= _IUTF8  # so that backspace erases a whole character
            termios.tcsetattr(terminal, termios.TCSANOW, modes)
        else:
            (stdin, self._input), stdout, stderr = os.pipe(), os.pipe(), os.pipe()
            self._streams, ends = (
                {stdout[0]: Kind.STDOUT, stderr[0]: Kind.STDERR},
                [stdin, stdout[1], stderr[1]],
            )
        try:
            self._pid = spawn(request, ends[1], lambda: self._redirect(request, ends))
        except SpawnFailed as failure:
            raise StartError(str(failure)) from None
        # The shim keeps a terminal's other side open. A command that closes and reopens it then loses no output.
        for end in () if size else ends:
            os.close(end)
        self._exited, writer = os.pipe()
        threading.Thread(target=self._reap, args=(writer,), daemon=True).start()

    def _redirect(self, request: Spawn, ends: list[int]) -> None:
        """Runs in the child, before it changes its account."""
        for number in signal.valid_signals():
            if signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        for descriptor, end in enumerate(ends):
            os.dup2(end, descriptor)
            if request.account:
                os.fchown(descriptor, *request.account[:2])
        if self._has_terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    def _reap(self, exited: int) -> None:
        self._code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        os.close(exited)

    def output(self) -> Iterator[tuple[Kind, bytes]]:
        streams, budget = dict(self._streams), MAX_DRAINED_BYTES
        while budget > 0:
            has_exited = self._code is not None
            ready = [each for each in select.select([*streams, self._exited], [], [])[0] if each in streams]
            if has_exited and not ready:
                return
            for stream in ready:
                try:
                    data = os.read(stream, MAX_DATA_BYTES)
                except OSError:
                    data = b""
                if data:
                    budget -= len(data) * has_exited
                    yield streams[stream], data
                else:
                    del streams[stream]

    def ending(self) -> tuple[int, dict[str, object]]:
        return self._code or 0, {}

    def write(self, data: bytes) -> None:
        if not data and not self._has_terminal:
            os.close(self._input)
            return
        view = memoryview(data or END_OF_FILE)
        with contextlib.suppress(OSError):  # the command has closed its input
            while view:
                view = view[os.write(self._input, view) :]

    def resize(self, rows: int, columns: int) -> None:
        if self._has_terminal:
            fcntl.ioctl(self._input, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def signal(self, name: str) -> None:
        if self._code is None:
            family.send(self._pid, signal.Signals[f"SIG{name}"], os.killpg)

    def act(self, action: str, signal_name: str) -> None:
        if action in ("pause", "unpause"):
            signal_targets.suspend(self._rank_id, action == "pause", sparing=os.getpid())
            return
        number = signal.Signals[f"SIG{signal_name}"]
        warned = signal_targets.handlers(self._rank_id, self._pid, number) if action == "warn" else None
        for pid in self._members():
            if warned is None or pid in warned:
                family.send(pid, number)
        if action == "stop" and self._has_terminal:
            threading.Thread(target=self._hang_up_idle_shell, daemon=True).start()

    def _hang_up_idle_shell(self) -> None:
        """An interactive shell ignores the stop signal, so it is sent HUP once its commands have ended."""
        while self._code is None:
            if all(map(signal_targets.is_shell, members := self._members())):
                for pid in members:
                    family.send(pid, signal.SIGHUP)
            time.sleep(_POLL_SECONDS)

    def _members(self) -> list[int]:
        return [each.pid for each in signal_targets.members(self._rank_id) if each.pid != os.getpid()]
