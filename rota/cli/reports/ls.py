"""`rota ls`: list experiments."""

import time
from functools import partial
from typing import Any

import click

from rota.cli.display import words
from rota.cli.display.output import Styled, json_option, paint, shorten, table
from rota.cli.display.screen import present
from rota.cli.options import at_option, filter_options, watch_option
from rota.schemas.views import ExperimentSummary
from rota.sdk.client import Client

TABLE_ROWS = 30


@click.command()
@filter_options()
@click.option("--search", metavar="TEXT", help="Only with this text in the id, name, user or project.")
@click.option(
    "--limit", "-n", type=click.IntRange(1), metavar="N", help="The newest N. Default: 30; in JSON, all."
)
@at_option
@watch_option
@json_option
def ls(limit: int | None, watch: bool, as_json: bool, **query: Any) -> None:
    """List experiments, newest first.

    \b
    Example:
      rota ls --state failed --since 1d
    """
    client = Client()
    rows = limit or TABLE_ROWS
    fetch_limit = limit if as_json else rows + 1  # one extra row shows whether the list was cut short
    render = partial(_lines, rows=rows, filtered=any(query.values()), past=query["at"] is not None)
    present(lambda: list(client.experiments(limit=fetch_limit, **query)), render, as_json, watch)


def _lines(found: list[ExperimentSummary], rows: int, filtered: bool, past: bool) -> list[str]:
    if not found:
        return ["No experiment matches." if filtered else "No experiments yet. Try: rota run -- echo hello"]
    header = (">ID", "NAME", "USER", "PROJECT", "STATE", "JOBS", "SUBMITTED", ">TIME", "FORECAST")
    lines = table(header, [_row(experiment, past) for experiment in found[:rows]])
    if len(found) > rows:
        lines.append(paint(f"These are the newest {rows:,}; --limit shows more.", "dim"))
    return lines


def _row(experiment: ExperimentSummary, past: bool) -> list[object]:
    end = words.unix(experiment.ended_at) if experiment.ended_at else None if past else time.time()
    return [
        experiment.id,
        shorten(experiment.name, 32),
        experiment.user,
        experiment.project,
        words.state("held" if experiment.held else experiment.state),
        words.counts(experiment.counts),
        (words.local if past else words.relative)(experiment.submitted_at),
        words.duration(end - words.unix(experiment.started_at)) if end and experiment.started_at else "",
        Styled(words.forecast(experiment, past), "yellow" if experiment.forecast.late else None),
    ]
