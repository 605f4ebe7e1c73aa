"""Other schedulers' records, for `rota simulate`: the output of sacct and sinfo, and the Standard Workload Format."""

import csv
import gzip
import math
import re
import zlib
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rota.schemas.base import units
from rota.schemas.spec.experiment import MAX_RANKS, WHOLE, GroupSpec, Launch, Shape, TaskSpec
from rota.schemas.spec.inventory import MAX_GPUS, Gpu, Inventory
from rota.specfile.document import Invalid
from rota.specfile.formats.sheets import MAX_BYTES, MAX_ROWS, MAX_TITLE_LINES
from rota.specfile.formats.traces import MAX_NODES, TraceJob

SACCT_COMMAND = "sacct -aXP -S now-30days -o JobID,User,Account,Submit,Eligible,Start,End,Timelimit,AllocTRES"
SINFO_COMMAND = "sinfo -N -o '%N|%c|%m|%G'"
SWF_FIELDS = 18
_TASKS = [TaskSpec("main", "")]


class Log(NamedTuple):
    """The jobs of a log that really ran, each with its `actual_start`."""

    jobs: list[TraceJob]
    left_out: int
    """How many jobs never started, or have no run time or size."""
    nodes: dict[str, Inventory]


class _Lines:
    """A file's lines that are not blank, with their numbers."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise self.error(
                f"it cannot be read ({getattr(error, 'strerror', None) or error}); check the path"
            ) from None
        if len(data) > MAX_BYTES:
            raise self.error("it is larger than 128 MiB; simulate a part of it")
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
        self.numbered = [
            (at, line.strip(" ")) for at, line in enumerate(re.split("\r\n|\r|\n", text), 1) if line.strip()
        ]
        self.first = self.numbered[0][1] if self.numbered else ""
        self.header: list[str] = []
        self._header_at, self._delimiter, self._is_quoted = 0, "|", False

    def find_header(self, *columns: str) -> bool:
        """Look for a header with any of these columns. `--delimiter` or a spreadsheet may have replaced the `|`."""
        for at, (_, line) in enumerate(self.numbered[:MAX_TITLE_LINES]):
            self._delimiter = max("|,;\t", key=line.count)
            self._is_quoted = self._delimiter != "|" or line.startswith('"')
            header = [name.strip().lower() for name in self._cells(line)]
            if len(header) > 1 and not set(header).isdisjoint(columns):
                self.header, self._header_at = header, at
                return True
        return False

    def _cells(self, line: str) -> list[str]:
        try:
            return next(csv.reader([line], delimiter=self._delimiter)) if self._is_quoted else line.split("|")
        except csv.Error:
            return [line]

    def error(self, cause: str, line: int | None = None) -> Invalid:
        error = Invalid(cause, line=line)
        error.source = str(self._path)
        return error

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """The rows under the header. sacct does not quote a job's name that holds the delimiter."""
        header = self.header
        for at, line in self.numbered[self._header_at + 1 :]:
            if not any(cells := self._cells(line)):
                continue
            if (extra := len(cells) - len(header)) > 0 and "jobname" in header:
                del cells[header.index("jobname") : header.index("jobname") + extra]
            if len(cells) != len(header):
                raise self.error(
                    f"it has {len(cells)} fields, and the header {len(header)}; leave out free text", at
                )
            if line != self.numbered[self._header_at][1]:  # the outputs of several runs may have been joined
                yield at, dict(zip(header, map(str.strip, cells), strict=True))


def read_sinfo(path: Path) -> dict[str, Inventory] | None:
    """The nodes in the output of `SINFO_COMMAND`, or None if the file is something else. Raises `Invalid`."""
    lines = _Lines(path)
    if (
        not lines.find_header("nodelist")
        or "name" in lines.header
        or not {"cpus", "memory"} <= set(lines.header)
    ):
        return None
    nodes = {}
    for at, row in lines.records():
        if not (row["cpus"].isdecimal() and row["memory"].isdecimal()) or re.search(
            r"[\[,]", row["nodelist"]
        ):
            raise lines.error(f"it is not one node; make the file with {SINFO_COMMAND}", at)
        found = re.findall(r"\bgpu:(?:([^:,(]+):)?([0-9]{1,3})", row.get("gres", ""))
        models = [model or "GPU" for model, count in found for _ in range(int(count))][:MAX_GPUS]
        gpus = [Gpu(index, f"GPU-{index}", model) for index, model in enumerate(models)]
        nodes[row["nodelist"]] = Inventory(int(row["cpus"]) * WHOLE, int(row["memory"]) << 20, gpus)
    if not 0 < len(nodes) <= MAX_NODES:
        raise lines.error(f"it must list from 1 to {MAX_NODES:,} nodes")
    return nodes


def read_log(path: Path, nodes: dict[str, Inventory]) -> Log | None:
    """The jobs of sacct's output or of an SWF file, or None if the file is neither. Raises `Invalid`.

    With no `nodes`, an SWF file gets one node with as many CPUs as its header gives.
    """
    lines = _Lines(path)
    is_sacct = lines.find_header("jobid", "jobidraw") and "duration" not in lines.header
    is_sacct = is_sacct and (
        "submit" in lines.header or "|" in lines.first
    )  # a spreadsheet may have a JobID too
    if re.match(r"JobID(Raw)? +\w", lines.first):
        raise lines.error(f"it is sacct's table, which cuts values short; make it with {SACCT_COMMAND}")
    if not (
        is_sacct
        or re.match(r";\s*(\w|$)(?!.*;.*;)|([-0-9.]+\s+){17}", lines.first)
        or ".swf" in path.suffixes
    ):
        return None
    if len(lines.numbered) > MAX_ROWS:
        raise lines.error(f"it has more than {MAX_ROWS:,} lines; simulate a part of it")
    if not nodes and is_sacct:
        raise lines.error(f"it does not describe the nodes; give --nodes-file the output of {SINFO_COMMAND}")
    nodes = nodes or _swf_machine(lines)
    found = list(_sacct_jobs(lines) if is_sacct else _swf_jobs(lines, nodes))
    if not (jobs := [job for job in found if job]):
        raise lines.error("none of its jobs ran, so there is nothing to compare")
    return Log(jobs, len(found) - len(jobs), nodes)


def _sacct_jobs(lines: _Lines) -> Iterator[TraceJob | None]:
    needed = [("Submit",), ("Start",), ("End", "Elapsed", "ElapsedRaw"), ("AllocTRES", "NCPUS", "AllocCPUS")]
    for names in needed:
        if not any(name.lower() in lines.header for name in names):
            raise lines.error(f"it lacks the field {names[0]}; make it with {SACCT_COMMAND}")
    seen = set()
    for at, row in lines.records():
        name = row.get("jobid") or row.get("jobidraw", "")
        if "." not in name and (name, row["start"]) not in seen:  # an id with a dot is a step within a job
            seen.add((name, row["start"]))
            try:
                yield _sacct_job(name, row)
            except (ValueError, OverflowError) as error:
                raise lines.error(str(error), at) from None


def _sacct_job(name: str, row: dict[str, str]) -> TraceJob | None:
    start, end, submit = (_instant(row.get(field, "")) for field in ("start", "end", "submit"))
    elapsed = row.get("elapsedraw") or row.get("elapsed", "")
    duration = end - start if start and end else float(elapsed) if elapsed.isdecimal() else _clock(elapsed)
    tres = dict(item.partition("=")[::2] for item in row.get("alloctres", "").split(","))
    cpus = _count(tres.get("cpu") or row.get("alloccpus") or row.get("ncpus") or "0")
    never_ran = duration == 0 and row.get("state", "").startswith("CANCELLED")
    if start is None or submit is None or duration is None or duration < 0 or not cpus or never_ran:
        return None
    ranks = max(1, _count(tres.get("node") or row.get("nnodes") or "1"))
    typed = {key.partition(":")[2]: count for key, count in tres.items() if key.startswith("gres/gpu:")}
    gpus = _count(tres["gres/gpu"]) if "gres/gpu" in tres else sum(map(_count, typed.values()))
    memory = tres.get("mem", "0").upper()
    size = 0 if memory == "0" else units.parse_size(memory if memory[-1].isalpha() else f"{memory}M")
    minutes = row.get("timelimitraw", "")
    limit = 60.0 * int(minutes) if minutes.isdecimal() else _clock(row.get("timelimit", ""))
    # Slurm records the model that a job got, not whether it asked for one, so any model will do.
    spec = _spec(cpus, size, gpus, ranks, limit and max(limit, math.ceil(duration)))
    # A job could not start before it was eligible, as with a dependency or --begin. That is no wait in the queue.
    ready = min(start, max(submit, _instant(row.get("eligible", "")) or 0.0))
    user, project = row.get("user") or "user", row.get("account") or "default"
    return TraceJob(name, ready, duration, spec, user, project, actual_start=start)


def _instant(text: str) -> float | None:
    if text in ("", "Unknown", "None"):
        return None
    try:
        return float(text) if text.isdecimal() else datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise ValueError(f"{units.quote(text)} is not a time; run sacct without SLURM_TIME_FORMAT") from None


def _clock(text: str) -> float | None:
    """Seconds from `[D-][HH:]MM:SS`. None for a word such as `UNLIMITED` or `Partition_Limit`."""
    if not text[:1].isdecimal():
        return None
    if not (match := re.fullmatch(r"(?:([0-9]{1,6})-)?(?:([0-9]{1,9}):)?([0-9]{1,2}):([0-9]{2})", text)):
        raise ValueError(f"{units.quote(text)} is not a duration like 1-02:03:04")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return 60.0 * (60 * (24 * days + hours) + minutes) + seconds


def _count(text: str) -> int:
    """sacct writes a multiple of 1,024 as in `2K`."""
    if not (match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(K?)", text)):
        raise ValueError(f"{units.quote(text)} is not a count")
    return round(float(match[1]) * (1024 if match[2] else 1))


def _swf_machine(lines: _Lines) -> dict[str, Inventory]:
    for key in ("MaxProcs", "MaxNodes"):
        for _, line in lines.numbered:
            if match := re.match(rf";\s*{key}:\s*([1-9][0-9]{{0,8}})\b", line):
                return {"machine": Inventory(int(match[1]) * WHOLE, 0)}
    raise lines.error("its header has no MaxProcs; add that, or give --nodes-file")


def _swf_jobs(lines: _Lines, nodes: dict[str, Inventory]) -> Iterator[TraceJob | None]:
    """In this format -1 stands for a value that is not known."""
    largest = max(node.cpu_millis for node in nodes.values()) / WHOLE
    for at, line in lines.numbered:
        if line.startswith(";"):
            continue
        cells = line.partition(";")[0].split()
        if len(cells) < SWF_FIELDS or not all(
            re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]*)?", cell) for cell in cells[:13]
        ):
            raise lines.error(
                f"it is not a job of the Standard Workload Format, which has {SWF_FIELDS} numbers", at
            )
        _, submit, wait, duration, allocated, _, _, requested, limit, _, _, user, group = map(
            float, cells[:13]
        )
        if min(submit, duration) < 0 or (cpus := int(allocated if allocated > 0 else requested)) < 1:
            yield None
            continue
        spec = _spec(cpus, 0, 0, math.ceil(cpus / largest), max(limit, duration) if limit > 0 else None)
        names = (f"user{user:.0f}" if user >= 0 else "user", f"group{group:.0f}" if group >= 0 else "default")
        yield TraceJob(
            cells[0], submit, duration, spec, *names, actual_start=submit + wait if wait >= 0 else None
        )


@lru_cache(maxsize=65_536)
def _spec(cpus: int, memory: int, gpus: int, ranks: int, limit: float | None) -> GroupSpec:
    """A job whose totals are shared evenly among its nodes."""
    ranks = min(ranks, MAX_RANKS)
    shape = Shape(
        cpus * WHOLE // ranks, memory // ranks, math.ceil(gpus / ranks), ranks=ranks, placement="spread"
    )
    return GroupSpec(Launch(_TASKS, time_limit=limit or None), shape)
