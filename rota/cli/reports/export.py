"""`rota export`: write the history as tables."""

import os
import sys
from pathlib import Path
from typing import Literal

import click

from rota.cli.display.output import json_option, note, print_json, print_table, say
from rota.cli.options import since_option
from rota.schemas.base.units import plural
from rota.schemas.http.export import Exported
from rota.sdk.client import Client


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@since_option
@click.option("--follow", "-f", is_flag=True, help="Keep adding new rows until Ctrl-C.")
@click.option("--format", type=click.Choice(["parquet", "csv"]), default="parquet", help="Default: parquet.")
@json_option
def export(
    folder: Path, since: str | None, follow: bool, format: Literal["parquet", "csv"], as_json: bool
) -> None:
    """Write the history that you may see as tables, each in a folder of DIR. Run it again to add what is new.

    The tables are experiments, jobs, attempts, ranks, metrics, resources, nodes and events. Work gets its rows when
    it ends.

    \b
    Example:
      rota export history --since 90d
      duckdb -c "SELECT project, sum(gpu_hours) FROM 'history/attempts/*.parquet' GROUP BY ALL"
    """

    def report(so_far: Exported) -> None:
        if as_json and follow:
            print_json(so_far)
        elif not as_json:
            note(f"Added {plural(sum(so_far.rows.values()), 'row')}, up to position {so_far.position:,}.")

    _keep_pyarrow_small()
    done = Client().export(folder, format=format, since=since, follow=follow, on_commit=report)
    if as_json:
        print_json(done)
    elif any(done.rows.values()):
        print_table(
            ("TABLE", ">NEW ROWS"), ((folder / name, f"{count:,}") for name, count in done.rows.items())
        )
    else:
        say(f"{folder} is up to date, at position {done.position:,}.")


def _keep_pyarrow_small() -> None:
    """Save about 100 MB. pyarrow imports NumPy and pandas if it can, and its own allocator keeps freed memory.

    These settings affect the whole process, so the SDK does not make them.
    """
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    for unused in ("numpy", "pandas"):
        sys.modules.setdefault(unused, None)  # type: ignore[arg-type]
