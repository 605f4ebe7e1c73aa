"""Runs a planned step: starts its runners, feeds them input, passes signals on, and collects the exit code."""

import os
import secrets
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from rota.schemas.base.errors import ReportableError
from rota.slurm.errors import note
from rota.slurm.node import job, tasks
from rota.slurm.node.job import Allocation
from rota.slurm.node.tasks import Part
from rota.slurm.steps import layout
from rota.slurm.steps.plan import Plan
from rota.slurm.steps.runners import LocalRunner, RemoteRunner, Runner
from rota.slurm.syntax import values
from rota.slurm.syntax.file_names import open_output

if TYPE_CHECKING:
    from rota.sdk.client import Client

KILL_WAIT_SECONDS = 30.0
MAX_CONNECTING = 16
KILL = "HUP"
"""The signal on which a runner kills its tasks. KILL itself would end only the runner."""


@cache
def _client() -> "Client":
    """Made on demand, since a step on srun's own node needs neither the SDK's imports nor a gateway."""
    from rota.sdk.client import Client

    return Client()


def run(plan: Plan, allocation: Allocation, folder: str) -> int:
    """Run a step to its end, and return its highest exit code. `folder` holds the record of the job's steps."""
    number, shares = layout.claim(folder, allocation, plan.demand, is_quiet="quiet" in plan.options)
    parts = plan.parts(number, shares)
    if "pty" in plan.options:
        [(name, part)] = parts.items()
        return _run_on_terminal(allocation["ref"], allocation["nodes"].index(name), part)
    return Step(plan, allocation, parts).run()


class Step:
    """A step while it runs."""

    def __init__(self, plan: Plan, allocation: Allocation, parts: dict[str, Part]) -> None:
        self._allocation, self._parts = allocation, parts
        self._first = first = next(iter(parts.values()))
        self._time_limit = values.time_limit("time", plan.options.get("time", "0"))
        self._runners: dict[str, Runner] = {}
        self._interrupts = 0
        input, output, error = (plan.shared_file(name, first["env"]) for name in ("input", "output", "error"))
        self._stdin = os.open(input, os.O_RDONLY) if input else 0
        self._stdout = open_output(output, append=plan.appends) if output else 1
        self._stderr = self._stdout if output and error in (None, output) else 2
        if error not in (None, output):
            self._stderr = open_output(error or "", append=plan.appends)

    def run(self) -> int:
        with ThreadPoolExecutor(MAX_CONNECTING) as pool:
            self._runners = dict(zip(self._parts, pool.map(self._start, self._parts), strict=True))
        for name in tasks.FORWARDED:
            if signal.getsignal(number := signal.Signals[f"SIG{name}"]) != signal.SIG_IGN:
                signal.signal(number, lambda received, _: self._pass_on(signal.Signals(received).name[3:]))
        for name, runner in self._runners.items():
            runner.write(tasks.encode(self._parts[name]))
        threading.Thread(target=self._feed, daemon=True).start()
        if self._time_limit:
            self._stop_after(self._time_limit)
        highest = 0
        with ThreadPoolExecutor(len(self._runners)) as pool:
            for ended in as_completed(pool.submit(self._wait, name) for name in self._runners):
                highest = max(highest, code := ended.result())
                if code and self._first["kills_on_bad_exit"]:
                    self._stop_after(0)
                elif self._first["wait"]:
                    self._signal_after(self._first["wait"], KILL)
        return highest

    def _start(self, name: str) -> Runner:
        allocation, rank = self._allocation, self._allocation["nodes"].index(name)
        if rank == allocation["rank"]:
            return LocalRunner(allocation, self._stdout, self._stderr)
        whole_lines = self._parts[name]["whole_lines"]
        return RemoteRunner(
            _client(), allocation["ref"], rank, self._stdout, self._stderr, whole_lines=whole_lines
        )

    def _wait(self, name: str) -> int:
        try:
            return self._runners[name].wait()
        except BrokenPipeError:
            code = 128 + signal.SIGPIPE
        except ReportableError as error:
            note(f"error: {name}: {error}")
            code = 1
        self._signal(KILL)
        return code

    def _feed(self) -> None:
        readers = []
        for name, runner in self._runners.items():
            if self._parts[name]["readers"] and not self._parts[name]["input"]:
                readers.append(runner)
            else:
                runner.close_stdin()
        with suppress(OSError):
            while readers and (data := os.read(self._stdin, tasks.CHUNK_BYTES)):
                readers = [runner for runner in readers if runner.write(data)]
        for runner in readers:
            runner.close_stdin()

    def _pass_on(self, name: str) -> None:
        self._interrupts += name == "INT"
        self._signal(KILL if self._interrupts > 1 else name)
        if name == "TERM":
            self._signal_after(KILL_WAIT_SECONDS, KILL)

    def _stop_after(self, seconds: float) -> None:
        self._signal_after(seconds, "TERM")
        self._signal_after(seconds + KILL_WAIT_SECONDS, KILL)

    def _signal_after(self, seconds: float, name: str) -> None:
        timer = threading.Timer(seconds, self._signal, [name])
        timer.daemon = True
        timer.start()

    def _signal(self, name: str) -> None:
        for runner in self._runners.values():
            runner.send_signal(name)


def _run_on_terminal(ref: str, rank: int, part: Part) -> int:
    """Run one task under `rota exec -it`. Its part goes ahead as a file, since a terminal would echo it."""
    name = f"part.{secrets.token_hex(8)}"
    with _client().exec(ref, f'cat > "${{{job.JOB_VARIABLE}%/*}}/{name}"', rank=rank) as process:
        process.communicate(tasks.encode(part))
    command = ["exec", ref, "--rank", str(rank), "-it", "--", f"{job.python_command('tasks')} {name}"]
    start = f"import sys; sys.path[:] = {sys.path!r}; from rota.__main__ import main; main()"
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call([sys.executable, "-EP", "-c", start, *command])
