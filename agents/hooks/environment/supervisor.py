"""The parent of one preparation command, such as an installer. It leaves none of the command's processes behind.

The agent writes a request as one line to its standard input, and keeps that open. When it closes, because the
job was cancelled or the agent died, the command is killed. The command prints to standard output. Standard
error says why it could not start.
"""

import contextlib
import json
import os
import resource
import signal
import sys
import threading
import time
from typing import BinaryIO

from rota.agents.keeper import family, libc
from rota.agents.keeper.spawn import SpawnFailed, spawn
from rota.agents.keeper.wire import Spawn

KILL_AFTER_SECONDS = 5.0
"""How long after the kill signal SIGKILL follows. A container's relay needs this time to kill the container."""
_REAP_PAUSE_SECONDS = 0.01


def main() -> int:
    control = os.fdopen(os.dup(0), "rb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    fields, kill_signal, lend_program = json.loads(control.readline())
    request = Spawn(*fields)
    if lend_program:  # the job's account may have no right to enter the folder that Rota is installed in
        request.argv[0] = f"/proc/self/fd/{os.open(request.argv[0], os.O_RDONLY)}"
    libc.become_subreaper()
    try:
        pid = spawn(request, 1)
    except SpawnFailed as error:
        print(error, file=sys.stderr)
        return 127
    # The agent finds a rank's processes by the rank id in this limit, so this one is killed along with them.
    resource.setrlimit(family.RLIMIT_LOCKS, (request.rank_id, resource.getrlimit(family.RLIMIT_LOCKS)[1]))
    threading.Thread(target=_kill_at_eof, args=(control, pid, kill_signal), daemon=True).start()
    while (ended := os.wait())[0] != pid:
        pass
    _kill_descendants()
    code = os.waitstatus_to_exitcode(ended[1])
    return 128 - code if code < 0 else code


def _kill_at_eof(control: BinaryIO, pid: int, kill_signal: int) -> None:
    control.read()
    family.send(pid, kill_signal)
    time.sleep(KILL_AFTER_SECONDS)
    family.send(pid, signal.SIGKILL)


def _kill_descendants() -> None:
    with contextlib.suppress(ChildProcessError):  # none is left
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            for process in family.with_descendants([os.getpid()]):
                if process.pid != os.getpid():
                    family.send(process.pid, signal.SIGKILL)
            time.sleep(_REAP_PAUSE_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
