"""Connect this process's standard streams, terminal and signals to a command inside a job."""

import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import TYPE_CHECKING, BinaryIO

from rota.cli.display import terminal
from rota.schemas.http.tunnel_frames import MAX_DATA_BYTES

if TYPE_CHECKING:
    from rota.sdk.remote_process import RemoteProcess

_ESCAPE = re.compile(rb"(?<=[\r\n])~([.~]|\Z)")
_ESCAPE_SIGNAL = signal.SIGTERM
"""How the thread that reads the keyboard interrupts the main thread, after `~.`."""


class Disconnected(BaseException):
    """The user left before the command ended: by `~.`, a second Ctrl-C, or a signal to this process."""

    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


class EscapeReader:
    """Finds ssh's escape in what is typed: `~.` at the start of a line disconnects, and `~~` types one `~`."""

    def __init__(self) -> None:
        self._before = b"\n"
        self._held = b""

    def feed(self, typed: bytes) -> tuple[bytes, bool]:
        """The bytes to pass on, and whether to disconnect after them."""
        text, passed, start = self._before + self._held + typed, b"", 1
        self._before, self._held = text[-1:], b""
        for escape in _ESCAPE.finditer(text):
            passed, start = passed + text[start : escape.start()], escape.end()
            if escape[1] == b".":
                return passed, True
            passed += escape[1]
            if not escape[1]:
                self._before, self._held = b"\n", b"~"
        return passed + text[start:], False


def connect(process: "RemoteProcess", *, stdin: bool, stdout: BinaryIO, stderr: BinaryIO) -> int:
    """Run until the command exits, and return its exit code. Raises `Disconnected`, or the process's errors."""
    is_raw = stdin and process.tty and terminal.has_raw_mode()
    with ExitStack() as cleanup:
        cleanup.enter_context(_handling_signals(process))
        if is_raw:
            cleanup.enter_context(terminal.raw_mode())
        process.on_connection = lambda restored: _report_connection(restored, is_raw)
        if stdin:
            threading.Thread(target=_copy_input, args=(process, is_raw), daemon=True).start()
        elif not process.tty:
            process.close_stdin()
        try:
            for stream, data in process.output():
                file = stdout if stream == "stdout" else stderr
                # Beside a terminal, stderr is the job's preparation, which was written for none.
                file.write(data.replace(b"\n", b"\r\n") if is_raw and stream == "stderr" else data)
                file.flush()
        finally:
            if process.tty and (process.exit_code is None or process.exit_code > 128):
                terminal.reset_modes()
        return process.wait()


@contextmanager
def _handling_signals(process: "RemoteProcess") -> Iterator[None]:
    interrupts = 0

    def leave(number: int, _: FrameType | None) -> None:
        raise Disconnected(number)

    def interrupt(number: int, _: FrameType | None) -> None:
        nonlocal interrupts
        if (interrupts := interrupts + 1) > 1:
            raise Disconnected(number)
        process.send_signal("INT")

    handlers: dict[str, Callable[[int, FrameType | None], None]] = {
        "SIGINT": interrupt,
        "SIGWINCH": lambda *_: process.resize(terminal.size()),
        **dict.fromkeys(("SIGTERM", "SIGHUP", "SIGQUIT"), leave),
    }
    numbers = {getattr(signal, name): handler for name, handler in handlers.items() if hasattr(signal, name)}
    before = {
        number: signal.signal(number, handler)
        for number, handler in numbers.items()
        if number == _ESCAPE_SIGNAL or signal.getsignal(number) != signal.SIG_IGN  # nohup ignores HUP
    }
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def _copy_input(process: "RemoteProcess", is_raw: bool) -> None:
    escapes = EscapeReader()
    with suppress(OSError):  # a closed input, or terminal, counts as its end
        while data := os.read(0, MAX_DATA_BYTES):
            data, disconnects = escapes.feed(data) if is_raw else (data, False)
            if not process.write(data):
                return
            if disconnects:
                signal.pthread_kill(threading.main_thread().ident or 0, _ESCAPE_SIGNAL)
                return
    if not is_raw:  # a terminal that closes must not type Ctrl-D into the job's shell
        process.close_stdin()


def _report_connection(restored: bool, is_raw: bool) -> None:
    text = "Reconnected." if restored else "The connection was lost; reconnecting."
    with suppress(OSError):
        os.write(sys.stderr.fileno(), (f"\r\n[rota: {text}]\r\n" if is_raw else f"rota: {text}\n").encode())
