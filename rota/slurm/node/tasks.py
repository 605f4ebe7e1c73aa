"""Runs the tasks of one job step on one node, for srun, and exits with their highest code.

Its standard input begins with the step's `Part`. Signals go on to the tasks, except that HUP kills them: that is what
this process gets when srun is lost. Given a file's name, it becomes the one task that the file describes.
"""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TypedDict

from rota.slurm.node import job, processes
from rota.slurm.syntax.file_names import file_name, open_output

FORWARDED = ("INT", "QUIT", "TERM", "USR1", "USR2", "HUP")
LENGTH_DIGITS = 12
POLL_SECONDS = 0.2
DRAIN_SECONDS = 2.0
"""How long output is still awaited from a task that has ended. A daemon that it started may hold the pipe."""
CHUNK_BYTES = 64 * 1024


class Part(TypedDict):
    """One node's share of a job step."""

    command: list[str]
    env: dict[str, str]
    folder: str
    umask: int
    tasks: list[int]
    """The ids of this node's tasks within the step."""
    gpus: list[int] | None
    """The step's GPUs, by their position among the job's on this node. None for all."""
    bound_gpus: list[list[int]] | None
    """Each task's GPUs, by their position among the step's on this node. None if every task sees them all."""
    readers: list[int]
    """The tasks that get srun's standard input."""
    input: str | None
    output: str | None
    error: str | None
    """With `input` and `output`, a pattern for each task's own file. None for srun's stream."""
    append: bool
    label_width: int
    """The width of the task id that starts each line, or 0 for none."""
    whole_lines: bool
    kills_on_bad_exit: bool
    wait: int
    """If above 0, how many seconds after the first task's end the others are killed."""


def encode(part: Part) -> bytes:
    data = json.dumps(part).encode()
    return str(len(data)).zfill(LENGTH_DIGITS).encode() + data


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _read_exactly(size: int) -> bytes:
    """Read without a buffer, since what follows is the tasks' input."""
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit(1)
    return data


def _environments(part: Part) -> Iterator[dict[str, str]]:
    try:
        os.chdir(part["folder"])
    except OSError as error:
        _complain(
            f"slurmstepd: error: couldn't chdir to `{part['folder']}': {error.strerror}: staying in {os.getcwd()}"
        )
    os.umask(part["umask"])
    shared = job.on_this_node(part["env"]) | {"PWD": os.getcwd()}
    devices = [name for name in shared.get("CUDA_VISIBLE_DEVICES", "").split(",") if name]
    if part["gpus"] is not None:
        devices = [name for at, name in enumerate(devices) if at in part["gpus"]]
    if devices:
        shared |= {"SLURM_GPUS_ON_NODE": str(len(devices)), "SLURM_STEP_GPUS": ",".join(devices)}
    for local, task in enumerate(part["tasks"]):
        own = devices if part["bound_gpus"] is None else [devices[at] for at in part["bound_gpus"][local]]
        yield shared | {
            "SLURM_PROCID": str(task),
            "SLURM_LOCALID": str(local),
            "CUDA_VISIBLE_DEVICES": ",".join(own),
        }


def _complain(line: str) -> None:
    with suppress(OSError):
        os.write(2, os.fsencode(f"{line}\n"))


class Tasks:
    """The running tasks of a `Part`."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._step = part["env"]["SLURM_STEP_ID"]
        self._running: dict[int, int] = {}
        """Each task's id, by its process id."""
        self._inputs: list[int] = []
        self._copiers: list[threading.Thread] = []
        self._writing = threading.Lock()

    def start(self) -> None:
        """Start every task, and only then the threads, since a process with threads must not fork."""
        part = self._part
        for task, env in zip(part["tasks"], list(_environments(part)), strict=True):
            names = [pattern and file_name(pattern, env) for pattern in (part["output"], part["error"])]
            files = {name: open_output(name, append=part["append"]) for name in names if name}
            outputs = [
                self._through_copier(task, files[name] if name else own) for own, name in enumerate(names, 1)
            ]
            streams = [self._input_of(task, env), *outputs]
            self._running[processes.spawn(self._step, part["command"], env, streams)] = task
            for descriptor in streams:
                os.close(descriptor)
        for thread in self._copiers:
            thread.start()
        if self._inputs:
            threading.Thread(target=self._broadcast_input, daemon=True).start()

    def wait(self) -> int:
        signals, parent = _signals(), os.getppid()
        highest, kill_at = 0, float("inf")
        while self._running:
            received = signal.sigtimedwait(signals, POLL_SECONDS)
            number = received.si_signo if received else signal.SIGCHLD
            if number == signal.SIGHUP or os.getppid() != parent or time.monotonic() > kill_at:
                self.kill()
            elif number == signal.SIGTERM:
                processes.terminate(self._running)
            elif number != signal.SIGCHLD:
                processes.send(self._running, number)
            for code in self._reap():
                highest = max(highest, code)
                if code and self._part["kills_on_bad_exit"]:
                    kill_at = min(kill_at, time.monotonic() + 30)
                    processes.terminate(self._running)
                elif self._part["wait"]:
                    kill_at = min(kill_at, time.monotonic() + self._part["wait"])
        for thread in self._copiers:
            thread.join(DRAIN_SECONDS)
            while (
                thread.is_alive() and self._writing.locked()
            ):  # srun's reader is slow, and the rest must not be lost
                thread.join(DRAIN_SECONDS)
        return highest

    def kill(self) -> None:
        processes.send(self._running, signal.SIGKILL)

    def _reap(self) -> Iterator[int]:
        while self._running and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            task, code = self._running.pop(ended[0]), os.waitstatus_to_exitcode(ended[1])
            processes.forget(self._step, ended[0])
            processes.send([ended[0]], signal.SIGKILL)  # what the task left behind
            if code:
                cause = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
                _complain(f"srun: error: {self._part['env']['SLURMD_NODENAME']}: task {task}: {cause}")
            yield code if code >= 0 else 128 - code

    def _input_of(self, task: int, env: dict[str, str]) -> int:
        part = self._part
        if part["input"] or task not in part["readers"]:
            return os.open(file_name(part["input"] or os.devnull, env), os.O_RDONLY)
        if len(part["readers"]) == 1:
            return os.dup(0)
        reading, writing = os.pipe()
        self._inputs.append(writing)
        return reading

    def _broadcast_input(self) -> None:
        while self._inputs and (data := os.read(0, CHUNK_BYTES)):
            for descriptor in self._inputs[:]:
                try:
                    write_all(descriptor, data)
                except BrokenPipeError:
                    self._inputs.remove(descriptor)
        for descriptor in self._inputs:
            os.close(descriptor)

    def _through_copier(self, task: int, target: int) -> int:
        """A descriptor for the task to write to. It is a pipe if lines must be labelled or kept whole."""
        width = self._part["label_width"]
        if not (width or (self._part["whole_lines"] and target <= 2)):
            return os.dup(target)
        reading, writing = os.pipe()
        label = f"{task:{width}}: ".encode() if width else b""
        self._copiers.append(
            threading.Thread(target=self._copy_lines, args=(reading, target, label), daemon=True)
        )
        return writing

    def _copy_lines(self, source: int, target: int, label: bytes) -> None:
        with open(source, "rb") as lines, suppress(BrokenPipeError):
            while line := lines.readline(CHUNK_BYTES):
                with self._writing:
                    write_all(target, label + line.removesuffix(b"\n") + b"\n" if label else line)


def _signals() -> list[signal.Signals]:
    return [signal.Signals[f"SIG{name}"] for name in (*FORWARDED, "CHLD")]


def main() -> None:
    if len(sys.argv) > 1:
        with open(path := f"{job.own_folder()}/{sys.argv[1]}", "rb") as file:
            part = json.loads(file.read()[LENGTH_DIGITS:])
        os.unlink(path)
        processes.execute(part["command"], next(_environments(part)))
    signal.pthread_sigmask(signal.SIG_BLOCK, _signals())
    tasks = Tasks(json.loads(_read_exactly(int(_read_exactly(LENGTH_DIGITS)))))
    try:
        tasks.start()
    except OSError as error:
        tasks.kill()
        sys.exit(f"slurmstepd: error: {error.filename or 'the tasks cannot start'}: {error.strerror}")
    os._exit(tasks.wait())


if __name__ == "__main__":
    main()
