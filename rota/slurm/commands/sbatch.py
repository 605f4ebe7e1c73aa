"""`sbatch`: submit a batch script."""

import os
import sys

from rota.sdk.client import Client
from rota.slurm.errors import SlurmError, note
from rota.slurm.listing import jobs
from rota.slurm.submission import options as job_options
from rota.slurm.submission import script as scripts
from rota.slurm.submission.request import Request, Script
from rota.slurm.syntax.job_ids import JobId

PARSER = job_options.parser("sbatch", "sbatch [OPTIONS] [SCRIPT [ARGUMENT...]]")


def main(arguments: list[str]) -> int:
    flags, words = PARSER.parse(arguments)
    script, name = _read_script(flags.get("wrap"), words)
    directives = scripts.directives(script.text, PARSER)
    options = job_options.merged(directives, job_options.from_variables("SBATCH_"), flags)
    ignored = job_options.check("sbatch", options)
    client = Client()
    request = Request(client, options, name, script)
    if "test-only" in options:
        job_options.warn(options, ignored + request.ignored)
        size = request.size
        note(
            f"The job would use {size.nodes * size.cpus} processors on {size.nodes} nodes; nothing was submitted"
        )
        return 0
    submitted = request.submit()
    job_options.warn(options, ignored + request.ignored, submitted.warnings)
    if "parsable" in options or "quiet" not in options:
        print(submitted.id if "parsable" in options else f"Submitted batch job {submitted.id}", flush=True)
    if "wait" not in options:
        return 0
    client.wait(submitted.id)
    ended = jobs.find(client, [JobId(str(submitted.id))])
    return max(job.exit[0] or int(job.state != "COMPLETED") for job in ended)


def _read_script(wrapped: str | None, words: list[str]) -> tuple[Script, str]:
    """The script, and the job's name unless an option gives one."""
    if wrapped is not None:
        if words:
            raise SlurmError("Script arguments not permitted with --wrap option")
        return Script(
            f"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n{wrapped}\n", [], ""
        ), "wrap"
    if not words:
        return Script(scripts.read(sys.stdin.buffer), [], ""), "sbatch"
    if words[0] == ":":
        raise SlurmError("Rota has no heterogeneous jobs; submit each part as a job of its own")
    path = words[0]
    if "/" not in path and not os.path.exists(path):
        found = (os.path.join(folder, path) for folder in os.get_exec_path())
        path = next(filter(os.path.isfile, found), path)
    try:
        with open(path, "rb") as file:
            return Script(scripts.read(file), words[1:], os.path.abspath(path)), os.path.basename(path)
    except OSError as error:
        raise SlurmError(f"Unable to open file {words[0]}: {error.strerror}") from None
