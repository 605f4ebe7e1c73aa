"""What runs a step's tasks on one node: a child of srun on its own node, or a command of `exec` on another."""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from rota.slurm.node import job
from rota.slurm.node.job import Allocation
from rota.slurm.node.tasks import CHUNK_BYTES, write_all

if TYPE_CHECKING:
    from rota.sdk.client import Client


class Runner(Protocol):
    """What srun needs of either kind. They are named as on `RemoteProcess`."""

    def write(self, data: bytes) -> bool: ...

    def close_stdin(self) -> None: ...

    def send_signal(self, name: str) -> None: ...

    def wait(self) -> int: ...


class LocalRunner:
    """Writes straight to srun's output, and needs no gateway."""

    def __init__(self, allocation: Allocation, stdout: int, stderr: int) -> None:
        reading, self._input = os.pipe()
        own = allocation["node_env"]
        self._process = subprocess.Popen(
            [sys.executable, "-SP", "-m", "rota.slurm.node.tasks"],
            env={name: os.environ[name] for name in ("HOME", "USER", "PATH") if name in os.environ}
            | own
            | {"PYTHONPATH": own["ROTA_PYTHONPATH"]},
            stdin=reading,
            stdout=stdout,
            stderr=stderr,
            process_group=0,  # or it would get a signal to the script's group both directly and from srun
        )
        os.close(reading)

    def write(self, data: bytes) -> bool:
        with suppress(BrokenPipeError):
            write_all(self._input, data)
            return True
        return False

    def close_stdin(self) -> None:
        os.close(self._input)

    def send_signal(self, name: str) -> None:
        self._process.send_signal(signal.Signals[f"SIG{name}"])

    def wait(self) -> int:
        code = self._process.wait()
        return code if code >= 0 else 128 - code


class RemoteRunner:
    """Its streams pass through the gateway, and survive a restart of that or of the agent."""

    def __init__(
        self, client: "Client", ref: str, rank: int, stdout: int, stderr: int, *, whole_lines: bool
    ) -> None:
        self._process = process = client.exec(ref, job.python_command("tasks"), rank=rank)
        self.write, self.close_stdin, self.send_signal = (
            process.write,
            process.close_stdin,
            process.send_signal,
        )
        self._targets = {"stdout": stdout, "stderr": stderr}
        self._whole_lines = whole_lines

    def wait(self) -> int:
        partial = dict.fromkeys(self._targets, b"")
        with self._process as process:
            for stream, data in process.output():
                data = partial[stream] + data
                end = (
                    data.rfind(b"\n") + 1 if self._whole_lines and len(data) < 2 * CHUNK_BYTES else len(data)
                )
                _write_lines(self._targets[stream], data[:end])
                partial[stream] = data[end:]
            for name, rest in partial.items():
                write_all(self._targets[name], rest)
            return process.wait()


def _write_lines(descriptor: int, data: bytes) -> None:
    """Write in pieces that end with a line and that a pipe takes whole, so that no other node's output splits one."""
    start = 0
    while start < len(data):
        end = data.rfind(b"\n", start, start + select.PIPE_BUF) + 1 or start + select.PIPE_BUF
        write_all(descriptor, data[start:end])
        start = end
