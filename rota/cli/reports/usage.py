"""`rota usage`: compare the hours allocated with the hours used."""

from typing import Any, Literal

import click

from rota.cli.display import words
from rota.cli.display.output import csv_option, json_option, print_csv, print_json, print_table, say
from rota.cli.options import filter_options
from rota.schemas.views import UsageRow
from rota.sdk.client import Client

_COLUMNS = (
    "attempts",
    "cpu_hours",
    "cpu_hours_used",
    "gpu_hours",
    "gpu_hours_used",
    "cpu_hours_measured",
    "gpu_hours_measured",
)


@click.command()
@click.option("--by", type=click.Choice(["user", "project"]), default="user", help="One row for each.")
@filter_options()
@csv_option
@json_option
def usage(by: Literal["user", "project"], as_csv: bool, as_json: bool, **filters: Any) -> None:
    """Compare the CPU and GPU hours that were allocated with those really used.

    \b
    Example:
      rota usage --by project --since 30d --csv
    """
    rows = Client().usage(by, **filters)
    if as_json:
        print_json(rows)
    elif as_csv:
        print_csv([by, *_COLUMNS], ([getattr(row, column) for column in (by, *_COLUMNS)] for row in rows))
    elif not rows:
        say("Nothing has run that matches.")
    else:
        print_table((by.upper(), ">ATTEMPTS", ">CPU HOURS", ">USED", ">GPU HOURS", ">USED"), map(_row, rows))
        if idle := [gpu for row in rows for gpu in row.idle_gpus]:
            say()
            for line in words.idle_gpus(idle):
                say(line)


def _row(row: UsageRow) -> list[object]:
    return [
        row.user or row.project,
        f"{row.attempts:,}",
        *_hours(row.cpu_hours, row.cpu_hours_used, row.cpu_hours_measured),
        *_hours(row.gpu_hours, row.gpu_hours_used, row.gpu_hours_measured),
    ]


def _hours(allocated: float, used: float | None, measured: float) -> list[str]:
    """The cells for hours allocated and used.

    The percentage is of the measured hours only, so that running jobs, whose use is not yet known, do not
    look idle.
    """
    if not allocated:
        return ["", ""]
    digits = 1 if allocated >= 10 else 2 if allocated >= 0.1 else 4
    share = (
        "unknown"
        if used is None or not measured
        else f"{used:,.{digits}f} ({words.percent(used / measured)})"
    )
    return [f"{allocated:,.{digits}f}", share]
