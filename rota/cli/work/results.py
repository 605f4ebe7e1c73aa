"""`rota results`: list a grid's parameters beside its metrics."""

import click

from rota.cli.display import words
from rota.cli.display.output import (
    Styled,
    csv_option,
    json_option,
    note,
    print_csv,
    print_json,
    print_table,
    shorten,
)
from rota.cli.options import ref_argument
from rota.sdk.client import Client


@click.command()
@ref_argument()
@click.option("--sort", metavar="METRIC", help="Lowest first; jobs without it come last.")
@click.option("--desc", is_flag=True, help="Highest first.")
@click.option("--limit", "-n", type=click.IntRange(1), metavar="N", help="Only the first N.")
@csv_option
@json_option
def results(ref: str, sort: str | None, desc: bool, limit: int | None, as_csv: bool, as_json: bool) -> None:
    """Print each job's parameters and the last metrics that it reported. A search's best job is marked.

    \b
    Example:
      rota results 42/train --sort accuracy --desc --limit 5
    """
    found = Client().results(ref, sort=sort, descending=desc, limit=limit)
    if as_json:
        print_json(found)
        return
    params = list(dict.fromkeys(name for result in found for name in result.params))
    metrics = list(dict.fromkeys(name for result in found for name in result.metrics))
    is_ranked = any(job.best or job.pruned for job in found)
    if as_csv:
        print_csv(
            ["name", "state", *params, *metrics, *["mark"] * is_ranked],
            (
                [
                    job.name,
                    job.state,
                    *map(job.params.get, params),
                    *map(job.metrics.get, metrics),
                    *["best" if job.best else "pruned" * job.pruned] * is_ranked,
                ]
                for job in found
            ),
        )
        return
    print_table(
        ["JOB", "STATE", *params, *(f">{name}" for name in metrics), *[""] * is_ranked],
        (
            [
                job.name,
                words.job_state(job),
                *(shorten(job.params.get(name, ""), 60) for name in params),
                *map(job.metrics.get, metrics),
                *[Styled("best" * job.best, "green")] * is_ranked,
            ]
            for job in found
        ),
    )
    if not metrics:
        note(
            'No job has reported a metric; one does so with rota.metric("loss", 0.3), or through $ROTA_METRICS_FILE.'
        )
