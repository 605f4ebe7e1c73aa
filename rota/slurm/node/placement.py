"""What a supervisor must ask the gateway: the job's other nodes, its GPUs, and how often it has run before."""

import sys
import time

from rota.sdk.client import Client
from rota.sdk.errors import RotaError
from rota.slurm.listing import jobs
from rota.slurm.node.job import Allocation
from rota.slurm.syntax.job_ids import JobId

POLL_SECONDS = 0.05
MAX_POLL_SECONDS = 2.0


def complete(allocation: Allocation, corresponding: list[int], task: str | None) -> dict[str, str]:
    """Wait until every rank has started, fill in the allocation's nodes, and return more of the job's variables."""
    try:
        with Client() as client:
            if task is not None and allocation["rank"] == 0:
                _require_completed(
                    client, allocation["ref"], [JobId(f"{each}_{task}") for each in corresponding]
                )
            delay = POLL_SECONDS
            while (job := client.job(allocation["ref"])).state == "starting":
                time.sleep(delay)
                delay = min(MAX_POLL_SECONDS, 1.5 * delay)
    except RotaError as error:
        sys.exit(f"slurmstepd: error: {error}")
    *earlier, attempt = job.attempts
    allocation["nodes"] = [rank.node for rank in attempt.ranks]
    found = {}
    if restarts := sum(each.started_at is not None for each in earlier):
        found["SLURM_RESTART_COUNT"] = str(restarts)
    if gpus := attempt.ranks[allocation["rank"] or 0].gpus:
        found["SLURM_JOB_GPUS"] = ",".join(map(str, gpus))
    return found


def _require_completed(client: Client, ref: str, ids: list[JobId]) -> None:
    for job in jobs.find(client, ids) if ids else ():
        if job.state != "COMPLETED":
            print(
                f"The task {job.id} did not complete, so this one, which depends on it, is cancelled.",
                flush=True,
            )
            client.cancel(ref)
            sys.exit(0)
