"""`rota resources`: print the CPU, memory and GPU readings of a job or a node."""

from collections.abc import Sequence
from typing import Any

import click

from rota.cli.display import words
from rota.cli.display.output import csv_option, json_option, print_csv, print_json, print_table, say
from rota.cli.errors import Failure
from rota.cli.options import complete_node, ref_argument, since_option, until_option
from rota.schemas.views import NodePoint, RankPoint
from rota.sdk.client import Client

_RANK_COLUMNS = ("time", "job", "attempt", "rank", "cpu_cores", "memory_bytes")
_NODE_COLUMNS = (
    *("time", "node", "cpu_cores", "memory_bytes", "disk_bytes"),
    *("network_in_bytes_per_second", "network_out_bytes_per_second"),
)


@click.command()
@ref_argument(required=False)
@click.option("--node", metavar="NAME", help="Of this node, instead of a job.", shell_complete=complete_node)
@since_option
@until_option
@click.option("--format", "format_name", type=click.Choice(["aetros"]), help="Print a job's monitoring.csv.")
@csv_option
@json_option
def resources(
    ref: str | None,
    node: str | None,
    since: str | None,
    until: str | None,
    format_name: str | None,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Print the CPU, memory and GPU use of a job or a node over time. An unknown reading is left empty.

    \b
    Example:
      rota resources 42/train.3
      rota resources --node gpu7 --since 1h --csv
    """
    if format_name:
        if ref is None or any((node, since, until, as_json)):
            raise Failure(
                "`--format aetros` is for one whole job, as in `rota resources 42/train --format aetros`."
            )
        from rota.cli.reports import aetros

        aetros.write(Client(), ref)
        return
    points: Sequence[RankPoint | NodePoint]
    if ref is not None and node is None:
        points = list(Client().resources(ref, since=since, until=until))
    elif node is not None and ref is None:
        points = list(Client().node_resources(node, since=since, until=until))
    else:
        raise Failure("Give either a reference, as in `rota resources 42/train.3`, or `--node NAME`.")
    columns = _RANK_COLUMNS if node is None else _NODE_COLUMNS
    if as_json:
        print_json(points)
    elif as_csv:
        print_csv(*_grid(points, columns))
    elif points:
        header, rows = _grid(points, columns)
        cells = [[_cell(name, value) for name, value in zip(header, row, strict=True)] for row in rows]
        print_table([_heading(name) for name in header], cells)
    else:
        say("There are no readings; a job gets its first after a few seconds, and old ones expire.")


def _grid(
    points: Sequence[RankPoint | NodePoint], columns: Sequence[str]
) -> tuple[list[str], list[list[Any]]]:
    """The header and the rows, with two columns for each GPU."""
    indices = sorted({gpu.index for point in points for gpu in point.gpus})
    per_gpu = [(index, field) for index in indices for field in ("utilization", "memory_bytes")]
    rows = []
    for point in points:
        gpus = {gpu.index: gpu for gpu in point.gpus}
        readings = [getattr(gpus.get(index), field, None) for index, field in per_gpu]
        rows.append([*(getattr(point, column) for column in columns), *readings])
    return [*columns, *(f"gpu{index}_{field}" for index, field in per_gpu)], rows


def _heading(column: str) -> str:
    text = column.replace("_bytes", "").replace("_per_second", "/s").replace("utilization", "load")
    return ">" * (column not in ("time", "job", "node")) + text.replace("_", " ").upper()


def _cell(column: str, value: Any) -> object:
    if value is None:
        return ""
    if column == "time":
        return words.local(value)
    if "bytes" in column:
        return words.size(value)
    if column.endswith("utilization"):
        return words.percent(value)
    return f"{value:.2f}" if column == "cpu_cores" else value
