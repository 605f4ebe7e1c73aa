"""Read the Python stacks of a rank's processes with py-spy."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

from websockets.asyncio.client import ClientConnection

from rota.agents.keeper import family
from rota.agents.runtimes.context import RankContext
from rota.agents.threads import in_thread
from rota.agents.tunnels.target import Refusal, Target
from rota.schemas import views
from rota.schemas.base import codec
from rota.schemas.http.tunnel import Ready
from rota.schemas.http.tunnel_frames import Kind, pack

MAX_THREADS = 2000
MAX_FRAMES = 200
"""The most calls that are shown of one stack: the innermost."""
MAX_NAME_CHARACTERS = 100
DUMP_TIMEOUT_SECONDS = 5.0
PTRACE_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")

_PYTHON = re.compile(rb"(^|/)(lib)?python[\d.]*[dmt]?(\.so[\d.]*)?( \(deleted\))?$", re.MULTILINE)


async def send(socket: ClientConnection, target: Target) -> None:
    """Send each thread's `views.Stack` as `STDOUT`, and each problem as `STDERR`. `EXIT` follows the last."""
    program = shutil.which("py-spy", path=f"{sysconfig.get_path('scripts')}:{os.environ.get('PATH', '')}")
    if program is None:
        raise Refusal(424, "The node has no py-spy; run there: pip install 'rota[agent]'")
    pids, sent = await in_thread(lambda: _python_processes(target.context)), 0
    for pid in pids:
        found = await in_thread(lambda: _dump(program, pid))  # noqa: B023
        if isinstance(found, str):
            if family.is_alive(pid):
                await socket.send(pack(Kind.STDERR, 0, found.encode(errors="replace")))
            continue
        for thread in found[: MAX_THREADS - sent]:
            await socket.send(pack(Kind.STDOUT, 0, codec.encode(_stack(target.ready, pid, thread))))
        if (sent := sent + len(found)) > MAX_THREADS:
            await socket.send(
                pack(Kind.STDERR, 0, f"Only its first {MAX_THREADS:,} threads were read.".encode())
            )
            break
    if not pids:
        await socket.send(pack(Kind.STDERR, 0, b"No Python process runs there."))
    await socket.send(pack(Kind.EXIT))


def _python_processes(context: RankContext) -> list[int]:
    """The Python processes of the rank's task and of `rota exec`, without Rota's own relay or shim."""
    in_container = context.start.shape.runtime != "process"
    rank_ids = {context.rank_id, family.exec_rank_id(context.rank_id)}
    found = family.pids_by_rank_id(
        set(map(family.inner_rank_id, rank_ids)) if in_container else rank_ids, None, True
    )
    shim = context.pid if context.start.launch.is_interactive else None
    processes = family.with_descendants(pid for pids in found.values() for pid in pids)
    return sorted(
        each.pid for each in processes if each.pid != shim and not each.zombie and _is_python(each.pid)
    )


def _is_python(pid: int) -> bool:
    """Whether a process has a Python interpreter mapped. If that may not be read, its program's name decides."""
    try:
        return bool(_PYTHON.search(Path(f"/proc/{pid}/maps").read_bytes()))
    except OSError:
        with suppress(OSError):
            return bool(_PYTHON.search(Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0]))
    return False


def _dump(program: str, pid: int) -> list[dict[str, Any]] | str:
    """A process's threads as py-spy describes them, or a sentence that says why they cannot be read."""
    # py-spy briefly stops the process. One that hangs in a driver cannot be stopped, so it is then read as it runs.
    for options in ((), ("--nonblocking",)):
        command = [program, "dump", "--json", "--pid", str(pid), *options]
        with suppress(subprocess.TimeoutExpired):
            done = subprocess.run(command, capture_output=True, timeout=DUMP_TIMEOUT_SECONDS, check=False)
            if done.returncode == 0:
                threads: list[dict[str, Any]] = json.loads(done.stdout)
                return threads
            said = (done.stderr + done.stdout).decode(errors="replace").strip()
            if re.search("permission denied|not permitted|EPERM", said, re.IGNORECASE):
                return _ptrace_advice(program)
            return f"py-spy cannot read process {pid}: {said.partition(chr(10))[0][:300].removeprefix('Error: ')}"
    return f"py-spy did not finish reading process {pid}."


def _ptrace_advice(program: str) -> str:
    fix = f"run there: sudo setcap cap_sys_ptrace=ep {program}"
    with suppress(OSError):
        if (scope := PTRACE_SCOPE.read_text().strip()) == "3":
            fix = "set kernel.yama.ptrace_scope to 0 there, and reboot"
        elif scope != "0" and os.geteuid():
            fix = f"run there: sudo sysctl kernel.yama.ptrace_scope=0; or: sudo setcap cap_sys_ptrace=ep {program}"
    return (
        "The agent may not inspect the job's processes with ptrace. If it runs in a container, or the process is "
        f"being debugged, add `--cap-add SYS_PTRACE` or end the debugger. Otherwise {fix}"
    )


def _stack(ready: Ready, pid: int, thread: dict[str, Any]) -> views.Stack:
    def short(text: str) -> str:
        return text[-MAX_NAME_CHARACTERS:].encode(errors="replace").decode()

    # Shipped code is in another folder on each node, so a file is named from the root of its package.
    frames = [
        views.StackFrame(
            short(frame["name"]), short(frame["short_filename"] or frame["filename"]), frame["line"]
        )
        for frame in thread["frames"][:MAX_FRAMES]
    ]
    name = thread["thread_name"] or ""
    main = name == "MainThread" or thread["os_thread_id"] == pid or (not name and _is_program(frames))
    return views.Stack(frames, [views.StackThread(ready.rank, ready.node, pid, short(name), main)])


def _is_program(frames: list[views.StackFrame]) -> bool:
    return bool(frames) and frames[-1].function == "<module>"
