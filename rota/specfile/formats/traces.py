"""The nodes and jobs files of `rota simulate`. Their cells are written as in an experiment file."""

import graphlib
import math
import re
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, cast

from rota.schemas.base import units
from rota.schemas.base.bounds import MAX_SECONDS
from rota.schemas.spec.experiment import WHOLE, GroupSpec, Launch, Shape, TaskSpec
from rota.schemas.spec.inventory import MAX_GPUS, Gpu, Inventory
from rota.specfile.document import nearest
from rota.specfile.formats.sheets import Row, Sheet
from rota.specfile.readers import values

MAX_NODES = 100_000
MAX_SUBMIT_SECONDS = 1e10
"""The limit of the `submit` column, high enough for a Unix time."""

_SPEC_COLUMNS = (
    *("cpus", "memory", "gpus", "gpu_model", "ranks", "placement"),
    *("priority", "preemptible", "time_limit", "estimate"),
)
_TASKS = [TaskSpec("main", "")]


class TraceJob(NamedTuple):
    """One row of a jobs file. Times are in seconds."""

    name: str
    submit: float
    duration: float | None
    """The job's run time, or None if it never ends."""
    spec: GroupSpec
    user: str = "user"
    project: str = "default"
    deadline: float | None = None
    needs: tuple[str, ...] = ()
    actual_start: float | None = None
    """When the job started under the scheduler whose log it comes from."""


def read_nodes(path: Path) -> tuple[dict[str, Inventory], list[str]]:
    """The nodes, and the columns that were ignored. Raises `Invalid`."""
    sheet = Sheet(path, ("name", "cpus", "memory"), ("gpus", "gpu_model"))
    nodes: dict[str, Inventory] = {}
    for row in sheet.rows():
        name = row.need("name", values.word)
        if name in nodes:
            raise row.error("name", f"an earlier node is also named {units.quote(name)}; rename one")
        if len(nodes) == MAX_NODES:
            raise sheet.error(f"it has more than {MAX_NODES:,} nodes; simulate a part of it")
        count = row.get("gpus", sheet.numeric(values.whole(0, MAX_GPUS)), 0)
        model = row.get("gpu_model", values.word, "GPU")
        nodes[name] = Inventory(
            row.need("cpus", sheet.numeric(values.cpu_millis)),
            row.need("memory", sheet.numeric(_size)),
            [_gpu(index, model) for index in range(count)],
        )
    if not nodes:
        raise sheet.error("it lists no nodes; add a row for each")
    return nodes, sheet.ignored


def read_jobs(path: Path) -> tuple[list[TraceJob], list[str]]:
    """The jobs in the file's order, and the columns that were ignored. Raises `Invalid`."""
    sheet = Sheet(
        path, ("name", "submit", "duration"), (*_SPEC_COLUMNS, "user", "project", "deadline", "needs")
    )
    seconds, instant = sheet.numeric(_seconds), sheet.numeric(lambda text: _seconds(text, MAX_SUBMIT_SECONDS))
    jobs: dict[str, TraceJob] = {}
    specs: dict[tuple[str | None, ...], GroupSpec] = {}
    rows_with_needs: list[Row] = []
    for row in sheet.rows():
        name = row.need("name", values.word)
        if name in jobs:
            raise row.error("name", f"an earlier job is also named {units.quote(name)}; rename one")
        cells = tuple(map(row.cells.get, _SPEC_COLUMNS))
        if cells not in specs:
            specs[cells] = _spec(row)
        jobs[name] = TraceJob(
            name,
            row.need("submit", instant),
            row.get("duration", seconds, None),
            specs[cells],
            row.get("user", values.word, "user"),
            row.get("project", values.word, "default"),
            row.get("deadline", seconds, None),
            row.get("needs", _several, ()),
        )
        rows_with_needs += [row] if jobs[name].needs else []
    _refuse_totals(sheet, list(jobs.values()))
    _check_needs(jobs, rows_with_needs)
    return list(jobs.values()), sheet.ignored


def _spec(row: Row) -> GroupSpec:
    numeric = row.sheet.numeric
    gpus, max_gpus, gpu_millis = row.get("gpus", numeric(values.gpus), values.gpus("0"))
    ranks, max_ranks = row.get("ranks", numeric(values.ranks), values.ranks("1"))
    placement = row.get("placement", values.choice("pack", "one_node", "spread"), "pack")
    shape = Shape(
        row.get("cpus", numeric(_cpu_millis), WHOLE),
        row.get("memory", numeric(_size), 0),
        gpus,
        max_gpus,
        gpu_millis,
        row.get("gpu_model", _several, ()) if gpus else (),
        ranks,
        max_ranks,
        cast(Literal["pack", "one_node", "spread"], placement),
    )
    return GroupSpec(
        Launch(_TASKS, time_limit=row.get("time_limit", numeric(_seconds), None) or None),
        shape,
        priority=row.get("priority", numeric(values.whole(-values.MAX_WHOLE)), 0),
        preemptible=row.get("preemptible", values.boolean, False),
        estimate=row.get("estimate", numeric(_seconds), None),
    )


def _refuse_totals(sheet: Sheet, jobs: list[TraceJob]) -> None:
    if len(jobs) > 1 and jobs[-1].name.casefold().rstrip(":") in ("total", "sum"):
        others = sum(job.duration or 0 for job in jobs[:-1])
        if math.isclose(jobs[-1].duration or 0, others):
            raise sheet.error(f"its last row, {jobs[-1].name}, adds up the others; delete it")


def _check_needs(jobs: dict[str, TraceJob], rows_with_needs: list[Row]) -> None:
    rows = {row.cells["name"]: row for row in rows_with_needs}
    for name, row in rows.items():
        for need in jobs[name].needs:
            if need not in jobs:
                near = nearest(need, jobs)
                fix = f"did you mean `{near}`?" if near else "join several names with |"
                raise row.error("needs", f"there is no job {units.quote(need)}; {fix}")
    try:
        graphlib.TopologicalSorter({name: jobs[name].needs for name in rows}).prepare()
    except graphlib.CycleError as error:
        raise rows[error.args[1][0]].error(
            "needs", "the job needs itself, through a cycle; break it"
        ) from None


def _seconds(text: str, most: float = MAX_SECONDS) -> float:
    if re.fullmatch(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", text):
        if float(text) > most:
            raise ValueError(f"{units.quote(text)} is too large; give seconds, up to {most:,.0f}")
        return round(float(text), 6)
    if not re.search("[a-z:]", text, re.I) or not text[0].isdigit():
        raise ValueError(f"{units.quote(text)} is not a number of seconds from 0; write it like 90 or 1.5")
    return units.parse_duration(text)


def _is_zero(text: str) -> bool:
    return re.fullmatch(r"0+(\.0*)?", text) is not None


def _size(text: str) -> int:
    return 0 if _is_zero(text) else units.parse_size(text)


def _cpu_millis(text: str) -> int:
    return 0 if _is_zero(text) else values.cpu_millis(text)


def _several(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values.word(part) for part in text.split("|") if part.strip()))


@lru_cache(maxsize=1024)
def _gpu(index: int, model: str) -> Gpu:
    return Gpu(index, f"GPU-{index}", model)
