"""`scancel`: cancel jobs, or signal them."""

import signal
import sys
from collections.abc import Callable
from functools import partial

from rota.sdk.client import Client
from rota.sdk.errors import Refused
from rota.slurm.errors import SlurmError, note
from rota.slurm.listing import filters, jobs
from rota.slurm.listing.jobs import Job
from rota.slurm.node.job import python_command
from rota.slurm.syntax import job_ids, values
from rota.slurm.syntax.arguments import Options, Parser

PARSER = Parser(
    "scancel [OPTIONS] [JOB_ID[_TASK_ID][.STEP]...]",
    """A,account+ b,batch ctld f,full H,hurry i,interactive M,cluster,clusters= me n,jobname,name+ p,partition+
    Q,quiet q,qos+ s,signal= t,state,states+ u,user+ v,verbose w,nodelist= wckey+""",
)


def main(arguments: list[str]) -> int:
    options, words = PARSER.parse(arguments, intermixed=True)
    ids = job_ids.parse_list(",".join(words))
    if not ids and options.keys().isdisjoint(filters.NAMES):
        raise SlurmError("No job identification provided")
    name = values.signal_name("signal", options["signal"]) if "signal" in options else None
    # A job may cancel itself, and this must then go on to the other jobs that it was given.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    client = Client()
    if not ids and options.keys().isdisjoint(("user", "me")) and client.status().role != "admin":
        options["me"] = ""
    wanted = filters.Filter(client, options)
    among = (
        jobs.of_experiments(client, ids)
        if ids
        else jobs.in_order(client.all_jobs(unfinished=True, user=wanted.only("user")))
    )

    def chosen(some: list[job_ids.JobId]) -> list[Job]:
        return [
            job
            for job in wanted.apply(jobs.select(among, some) if ids else among)
            if job.state in jobs.ACTIVE
        ]

    whole = chosen([id for id in ids if id.step is None])
    actions: list[tuple[str, Callable[[], object]]] = []
    if name is None or (name == "KILL" and options.keys().isdisjoint(("batch", "full"))):
        actions += ((ref, partial(client.cancel, ref)) for ref in jobs.fewest_refs(whole, among))
    else:
        actions += ((job.id, partial(_signal, client, job, name, options, None)) for job in whole)
    for id in (id for id in ids if id.step):
        actions += (
            (id.text, partial(_signal, client, job, name or "KILL", options, id.step)) for job in chosen([id])
        )
    status = 0
    for target, action in actions:
        if "interactive" in options and not _confirms(
            f"{'Signal' if name else 'Cancel'} job {target} [y/n]? "
        ):
            continue
        try:
            action()
        except Refused as error:
            note(f"error: Kill job error on job id {target}: {error}")
            status = 1
    return status


def _confirms(question: str) -> bool:
    print(question, end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _signal(client: Client, job: Job, name: str, options: Options, step: str | None) -> None:
    """Send a signal to a job's steps, its batch shell, or both. Only a command inside the job can tell those apart."""
    if job.state != "RUNNING":
        return
    if not job.is_ours:
        client.signal(job.refs[0], name, all_processes="full" in options)
        return
    audience = "all" if "full" in options or step == "batch" else "shell" if "batch" in options else "steps"
    command = f"{python_command('processes')} {name} {audience} {step or ''}"
    for rank in range(1 if audience == "shell" else job.ranks):
        try:
            with client.exec(job.refs[0], command, rank=rank) as process:
                process.communicate()
        except Refused as error:
            if error.status != 409:  # 409 means that the job has ended, perhaps by this signal
                raise
