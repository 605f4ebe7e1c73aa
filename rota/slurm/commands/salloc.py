"""`salloc`: allocate nodes, and run a command or a shell here, from which srun starts steps on them."""

import os
import signal
import subprocess

from rota.sdk.client import Client
from rota.slurm.errors import SlurmError, note
from rota.slurm.node.job import Allocation
from rota.slurm.steps import lease
from rota.slurm.submission import options as job_options
from rota.slurm.submission.request import Request

PARSER = job_options.parser("salloc", "salloc [OPTIONS] [COMMAND [ARGUMENT...]]")


def main(arguments: list[str]) -> int:
    flags, command = PARSER.parse(arguments)
    options = job_options.merged(job_options.from_variables("SALLOC_"), flags)
    ignored = job_options.check("salloc", options)
    if "no-shell" in options:
        raise SlurmError(
            "Rota cannot follow --no-shell: use sbatch --wrap 'sleep infinity', and srun --jobid"
        )
    client = Client()
    request = Request(client, options, "interactive", None)
    job_options.warn(options, ignored + request.ignored)

    def say(message: str) -> None:
        if "quiet" not in options:
            note(message)

    def work(allocation: Allocation, _: str) -> int:
        say(f"Granted job allocation {allocation['id']}")
        for name in ("SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE"):  # this shell is on none of the nodes
            os.environ.pop(name, None)
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command
        code = subprocess.call(command or [os.environ.get("SHELL") or "/bin/sh"], cwd=options.get("chdir"))
        say(f"Relinquishing job allocation {allocation['id']}")
        return code if code >= 0 else 128 - code

    return lease.hold(client, options, request, work)
