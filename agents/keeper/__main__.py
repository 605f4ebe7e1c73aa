"""Start a keeper: `python -m rota.agents.keeper FOLDER` returns once it listens there, as a detached daemon."""

import contextlib
import fcntl
import os
import resource
import signal
import socket
import sys

from rota.agents.keeper import libc, wire
from rota.agents.keeper.server import Keeper

MAX_OPEN_FILES = 65_536


def main(folder: str) -> None:
    os.chdir(folder)  # bind by a relative path, as an absolute one may exceed the limit on socket addresses
    lock = os.open(wire.LOCK, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX)  # the previous keeper may still be exiting
    with contextlib.suppress(FileNotFoundError):
        os.unlink(wire.SOCKET)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(wire.SOCKET)
    listener.listen()
    os.chdir("/")
    keeper = Keeper(folder, listener)
    if pid := os.fork():
        with contextlib.suppress(OSError):  # a full disk must not prevent the start
            os.pwrite(lock, b"%-10d" % pid, 0)
        os._exit(0)
    _prepare_for_children()
    keeper.run()


def _prepare_for_children() -> None:
    libc.become_subreaper()
    # Replace ignored signals by no-op handlers: a task would inherit an ignored signal, but not a handler.
    for number in signal.valid_signals():
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MAX_OPEN_FILES)), hard))


if __name__ == "__main__":
    main(sys.argv[1])
