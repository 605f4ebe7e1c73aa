"""Shorthands for work on a live cluster."""

from datetime import datetime

from rota.schemas.base.ids import EXPERIMENT_OUTCOMES
from tests.support.waiting import until

FOR_EVER = "exec sleep 600"


def submit(client, **jobs):
    return client.submit({"jobs": jobs})


def finish(client, **jobs):
    """Submit these jobs, wait for the experiment to end, and return its jobs by name."""
    return by_name(submit(client, **jobs).wait(90))


def by_name(experiment):
    return {job.name: job for job in experiment.jobs}


def states(jobs):
    return {name: job.state for name, job in jobs.items()}


def output(client, ref, **which):
    return b"".join(client.logs(ref, **which)).decode()


def reach(client, ref, state):
    """Wait until a job is in this state, and return it."""
    return until(
        lambda: (job := client.job(ref)).state == state and job, message=lambda: str(client.job(ref))
    )


def running(client, command=FOR_EVER, **keys):
    """Submit one job, wait until it runs, and return its id."""
    return reach(client, f"{submit(client, main={'command': command, **keys}).id}/main", "running").id


def printed(client, ref, text):
    until(
        lambda: client.job(ref).attempts and text in output(client, ref), message=lambda: str(client.job(ref))
    )


def span(job):
    """When the job's last attempt was placed and when it ended, by the scheduler's clock."""
    attempt = job.attempts[-1]
    return datetime.fromisoformat(attempt.placed_at), datetime.fromisoformat(attempt.ended_at)


def gate(path):
    """A command that ends once the test creates that file."""
    return f"until [ -e {path} ]; do sleep 0.02; done"


def cancel_all(client):
    for experiment in list(client.experiments(limit=30)):
        if experiment.state not in EXPERIMENT_OUTCOMES:
            client.cancel(experiment.id)
            client.wait(experiment.id, 60)
