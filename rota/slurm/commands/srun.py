"""`srun`: run a step of the job that this is in, or of a job of its own."""

import json
import os
import tempfile

from rota.slurm.errors import SlurmError
from rota.slurm.node import job
from rota.slurm.node.job import Allocation
from rota.slurm.steps import launch
from rota.slurm.steps.plan import Plan
from rota.slurm.submission import options as job_options
from rota.slurm.syntax.arguments import Options
from rota.slurm.syntax.job_ids import JobId

PARSER = job_options.parser("srun", "srun [OPTIONS] COMMAND [ARGUMENT...]")
_OF_THE_JOB = ("exclusive", "exclude", "gpus", "gpus-per-node", "gres", "nodelist", "nodes", "time")
"""Options that a new job's allocation has met, so that its step simply takes all of it."""


def main(arguments: list[str]) -> int:
    flags, command = PARSER.parse(arguments)
    if not command:
        raise SlurmError("No command given to execute.")
    if ":" in command:
        raise SlurmError("Rota has no heterogeneous jobs; start each part with an srun of its own")
    options = job_options.merged(flags)
    ignored = job_options.check("srun", options)
    path = os.environ.get(job.ALLOCATION_VARIABLE) if os.environ.get("SLURM_JOB_ID") else None
    if path and options.get("jobid", os.environ["SLURM_JOB_ID"]) == os.environ["SLURM_JOB_ID"]:
        job_options.warn(options, ignored)
        with open(path) as file:
            allocation: Allocation = json.load(file)
        if "test-only" in options:
            return 0
        return launch.run(Plan(options, command, allocation), allocation, os.path.dirname(path))
    if "jobid" in options:
        job_options.warn(options, ignored)
        return _run_in_other_job(options, command)
    return _run_in_new_job(options, command, ignored)


def _run_in_other_job(options: Options, command: list[str]) -> int:
    from rota.sdk.client import Client
    from rota.slurm.listing import jobs
    from rota.slurm.steps.lease import allocation_of

    found = jobs.find(Client(), [JobId(options["jobid"])])
    if len(found) != 1 or found[0].row.job.state != "running":
        raise SlurmError(
            f"Unable to confirm allocation for job {options['jobid']}: it is not one running job"
        )
    if not found[0].is_ours:
        raise SlurmError(
            f"Job {found[0].id} was not submitted with Slurm's commands; use `rota exec {found[0].refs[0]}`"
        )
    allocation = allocation_of(found[0].row.job, str(found[0].raw_id))
    os.environ.update(job.allocation_variables({"SLURM_JOB_NAME": found[0].row.name}, allocation))
    with tempfile.TemporaryDirectory(prefix="rota-slurm-") as folder:
        return launch.run(Plan(options, command, allocation), allocation, folder)


def _run_in_new_job(options: Options, command: list[str], ignored: list[str]) -> int:
    from rota.sdk.client import Client
    from rota.slurm.steps import lease
    from rota.slurm.submission.request import Request

    client = Client()
    request = Request(client, options, os.path.basename(command[0]) or "srun", None)
    job_options.warn(options, ignored + request.ignored)
    if "test-only" in options:
        return 0
    of_step = {name: value for name, value in options.items() if name not in _OF_THE_JOB}
    return lease.hold(
        client,
        options,
        request,
        lambda allocation, folder: launch.run(Plan(of_step, command, allocation), allocation, folder),
    )
