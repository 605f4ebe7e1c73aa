"""The allocation of salloc, or of srun outside a job, which lasts as long as that client does."""

import json
import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress

from rota.schemas import views
from rota.sdk.client import Client
from rota.sdk.errors import RotaError
from rota.slurm.errors import SlurmError, note
from rota.slurm.node import job
from rota.slurm.node.job import Allocation
from rota.slurm.submission import environment
from rota.slurm.submission.request import Request
from rota.slurm.syntax import values
from rota.slurm.syntax.arguments import Options

QUEUED_NOTICE_SECONDS = 2.0
POLL_SECONDS = 0.03
MAX_POLL_SECONDS = 2.0
END_TIMEOUT_SECONDS = 5.0
# The lease is a command in the job. It writes the client's exit code for the supervisor; or, when its input ends
# without one or it is hung up on, that the client was lost.
_HOLD = (
    f'lease="${{{job.JOB_VARIABLE}%/*}}/lease"; trap \'echo 129 >> "$lease"; exit\' HUP; : > "$lease"; '
    'read -r code; echo "${code:-129}" >> "$lease"'
)


def allocation_of(running: views.Job, id: str) -> Allocation:
    """A running job's allocation, for a client that is outside it."""
    nodes, resources = [rank.node for rank in running.attempts[-1].ranks], running.resources
    return Allocation(
        ref=running.id,
        id=id,
        nodes=nodes,
        cpus=int(resources.cpus),
        gpus=int(resources.gpus),
        rank=None,
        node_env={},
    )


def hold(client: Client, options: Options, request: Request, work: Callable[[Allocation, str], int]) -> int:
    """Submit the job, call `work` with its allocation and a folder for its steps, and end the job with that result.

    Meanwhile this process has the job's variables.
    """
    submitted = request.submit()
    for warning in submitted.warnings:
        note(f"warning: {warning}")
    ref, code = f"{submitted.id}/{request.group}", None
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    watcher = _cancel_if_killed(submitted.id)
    try:
        allocation = allocation_of(_wait_for_start(client, ref, options), str(submitted.id))
        with client.exec(ref, _HOLD) as lease, tempfile.TemporaryDirectory(prefix="rota-slurm-") as folder:
            with open(path := f"{folder}/allocation.json", "w") as file:
                json.dump(allocation, file)
            for name in [name for name in os.environ if name.startswith("SLURM")]:
                if name not in environment.for_job(""):
                    del os.environ[name]
            os.environ.update(job.allocation_variables(request.variables, allocation))
            os.environ[job.ALLOCATION_VARIABLE] = path
            code = work(allocation, folder)
            with suppress(RotaError):  # the job may have been cancelled, or have timed out
                lease.communicate(f"{code}\n".encode())
                client.poll(ref, END_TIMEOUT_SECONDS)
        return code
    finally:
        os.kill(watcher, signal.SIGKILL)
        if code is None:
            client.cancel(submitted.id)
            note(f"Job allocation {submitted.id} has been revoked")


def _cancel_if_killed(experiment: int) -> int:
    """Start a process that cancels the job when this one is gone, and return its id.

    The node cannot tell a killed client from a lost connection, so the lease alone would last ten more minutes.
    """
    reading, writing = os.pipe()
    if pid := os.fork():
        os.close(reading)
        return pid
    try:
        os.setsid()
        for descriptor in (0, 1, 2):  # or a reader of this command's output would wait for the watcher too
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        os.close(writing)
        os.read(reading, 1)
        Client().cancel(experiment)
    finally:
        os._exit(0)


def _wait_for_start(client: Client, ref: str, options: Options) -> views.Job:
    began, number, has_said = time.monotonic(), ref.partition("/")[0], False
    patience = (
        values.whole("immediate", options["immediate"] or "1", 0) if "immediate" in options else float("inf")
    )
    while (found := client.job(ref)).state != "running":
        waited = time.monotonic() - began
        if found.state in ("succeeded", "failed", "cancelled", "skipped"):
            raise SlurmError(f"Job {number} ended before it could be used: {found.message or found.state}")
        if found.state != "starting" and waited > patience:
            raise SlurmError("Unable to allocate resources: Requested nodes are busy")
        if (
            found.state != "starting"
            and waited > QUEUED_NOTICE_SECONDS
            and not (has_said or "quiet" in options)
        ):
            has_said = True
            note(f"job {number} queued and waiting for resources")
        time.sleep(min(MAX_POLL_SECONDS, max(POLL_SECONDS, waited / 10)))
    if has_said:
        note(f"job {number} has been allocated resources")
    return found
