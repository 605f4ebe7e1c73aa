"""`rota usage`: compare the hours allocated with the hours used."""

from typing import Any

import click

from rota.cli.display import words
from rota.cli.display.output import csv_option, json_option, print_csv, print_json, print_table, say
from rota.cli.errors import Failure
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
_PERIODS = ("day", "week", "month")


@click.command()
@click.option(
    "--by",
    "groupings",
    multiple=True,
    metavar="KEY[,KEY]",
    help="One row for each user (the default), project, job, node or gpu_model; and day, week or month.",
)
@click.option("--timezone", metavar="ZONE", help="Where days begin, such as UTC. Default: this machine's.")
@filter_options()
@csv_option
@json_option
def usage(
    groupings: tuple[str, ...], timezone: str | None, as_csv: bool, as_json: bool, **filters: Any
) -> None:
    """Compare the CPU and GPU hours that were allocated with those really used, and give their cost.

    \b
    Example:
      rota usage --by project --since 30d --csv
      rota usage --by gpu_model,month
    """
    by = list(dict.fromkeys(key.strip() for text in groupings or ["user"] for key in text.split(",")))
    if timezone is None and set(by) & set(_PERIODS):
        timezone = _local_zone()
    rows = Client().usage(by, timezone=timezone, **filters)
    priced = any(row.cost is not None for row in rows)
    if as_json:
        print_json(rows)
    elif as_csv:
        columns = [*_COLUMNS, *["cost"] * priced]
        print_csv([*by, *columns], ([_value(row, name) for name in (*by, *columns)] for row in rows))
    elif not rows:
        say("Nothing has run that matches.")
    else:
        keys = [
            f"{key.upper()} ({timezone})" if key in _PERIODS else key.upper().replace("_", " ") for key in by
        ]
        count = ">RANKS" if filters["node"] or {"node", "gpu_model"} & set(by) else ">ATTEMPTS"
        header = (*keys, count, ">CPU HOURS", ">USED", ">GPU HOURS", ">USED", ">COST")
        print_table(header, (_row(row, by) for row in rows))
        if idle := [gpu for row in rows for gpu in row.idle_gpus]:
            say()
            for line in words.idle_gpus(idle):
                say(line)


def _local_zone() -> str:
    from tzlocal import get_localzone_name

    try:
        return get_localzone_name() or "UTC"
    except (LookupError, ValueError):
        raise Failure("This machine's time zone has no name; give one, as in --timezone UTC.") from None


def _value(row: UsageRow, name: str) -> object:
    return getattr(row, "period" if name in _PERIODS else name)


def _row(row: UsageRow, by: list[str]) -> list[object]:
    return [
        *(_value(row, key) or "(none)" for key in by),
        f"{row.attempts:,}",
        *_hours(row.cpu_hours, row.cpu_hours_used, row.cpu_hours_measured),
        *_hours(row.gpu_hours, row.gpu_hours_used, row.gpu_hours_measured),
        "" if row.cost is None else f"{row.cost:,.{2 if row.cost >= 0.1 or not row.cost else 4}f}",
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
