"""Export a job's readings as AETROS's `monitoring.csv`: one row for each sample, in percent of its
allocation.
"""

from datetime import datetime

from rota.cli.display.output import note, say
from rota.cli.errors import Failure
from rota.schemas import views
from rota.sdk.client import Client


def write(client: Client, ref: str) -> None:
    job = client.show(ref, limit=2)
    if isinstance(job, views.Experiment):
        if len(job.jobs) > 1:
            raise Failure(f"`monitoring.csv` is for one job; name one, such as {job.jobs[0].id}.")
        job = job.jobs[0]
    if not job.attempts:
        raise Failure(f"{job.id} has not run, so it has no readings; `rota why {job.id}` says why.")
    attempt = job.attempts[-1]
    rank = attempt.ranks[0]
    if len(attempt.ranks) > 1:
        note("These are the readings of rank 0; `--csv` has every rank's.")
    memory = job.resources.memory or next(
        (node.memory for node in client.nodes() if node.name == rank.node), None
    )
    start = datetime.fromisoformat(attempt.started_at or attempt.placed_at)

    say(
        ", ".join(f'"{name}"' for name in ["second", "cpu", "memory", *(f"memory_gpu{n}" for n in rank.gpus)])
    )
    for point in client.resources(job.id):
        if (point.attempt, point.rank) != (attempt.number, 0):
            continue
        second = max(0.0, (datetime.fromisoformat(point.time) - start).total_seconds())
        gpus = {gpu.index: _percent(gpu.memory_bytes, gpu.memory_total_bytes) for gpu in point.gpus}
        cells = [_percent(point.cpu_cores, job.resources.cpus), _percent(point.memory_bytes, memory)]
        say(", ".join([f"{second:.1f}", *cells, *(gpus.get(index, "") for index in rank.gpus)]))


def _percent(used: float | None, given: float | None) -> str:
    """`used` as a percentage of `given`, or "" if it was not measured."""
    return "" if used is None or not given else f"{100 * used / given:.2f}"
