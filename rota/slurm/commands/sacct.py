"""`sacct`: list jobs, past and present. A batch job also has a line for its script, the step `batch`."""

import os
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from rota.schemas.messages.reports import Usage
from rota.sdk.client import Client
from rota.slurm.errors import SlurmError
from rota.slurm.listing import jobs
from rota.slurm.listing.filters import Filter, uid
from rota.slurm.listing.jobs import Job
from rota.slurm.listing.nodes import CLUSTER
from rota.slurm.listing.tables import Accounting
from rota.slurm.syntax import hostlists, job_ids, values
from rota.slurm.syntax.arguments import Options, Parser
from rota.slurm.syntax.values import format_clock, format_instant

PARSER = Parser(
    "sacct [OPTIONS]",
    """a,allusers A,accounts,account+ array b,brief delimiter= D,duplicates e,helpformat E,endtime= j,job,jobs+ l,long
    L,allclusters local M,cluster,clusters= n,noheader name+ noconvert N,nodelist= o,fields,format+ p,parsable
    P,parsable2 q,qos+ r,partition+ s,state,states+ S,starttime= u,uid,user+ units= v,verbose W,wckeys,wckey+
    X,allocations""",
)
DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
BRIEF = "JobID,State,ExitCode"
LONG = (
    "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES"
)


class Line(NamedTuple):
    """A job, or the step that is its batch script."""

    job: Job
    is_step: bool
    unit: str
    """The unit of sizes, from --units."""

    def of_job(self, value: object) -> object:
        return "" if self.is_step else value

    @property
    def suffix(self) -> str:
        return ".batch" if self.is_step else ""

    @property
    def nodes(self) -> list[str]:
        return self.job.nodes[: 1 if self.is_step else None]

    @property
    def cpus(self) -> int:
        return self.job.cpus // self.job.ranks if self.is_step else self.job.cpus

    @property
    def state(self) -> str:
        was_killed = self.job.state == "TIMEOUT" or self.job.row.job.reason == "signal"
        return "CANCELLED" if self.is_step and was_killed else self.job.state

    @property
    def exit_code(self) -> str:
        if self.is_step and self.job.state in ("CANCELLED", "TIMEOUT") and self.job.attempt:
            code = self.job.attempt.ranks[0].exit_code or 0
            return f"0:{code - 128}" if code > 128 else f"{code}:0"
        return "{}:{}".format(*self.job.exit)

    @property
    def usages(self) -> list[Usage]:
        ranks = self.job.attempt.ranks[: 1 if self.is_step else None] if self.job.attempt else []
        return [rank.usage for rank in ranks if rank.usage]

    @property
    def total_cpu(self) -> str:
        seconds = sum(usage.cpu_seconds or 0.0 for usage in self.usages)
        return (
            f"{int(seconds // 60):02}:{seconds % 60:06.3f}" if 0 < seconds < 3599 else format_clock(seconds)
        )

    @property
    def max_rss(self) -> str:
        """On the step's line, as in Slurm; or on the job's, if it has no batch script."""
        peak = max((usage.peak_memory_bytes or 0 for usage in self.usages), default=0)
        if not peak or (not self.is_step and "output" in self.job.tags):
            return ""
        return values.format_size(peak, self.unit) if self.unit else f"{peak // 1024}K"

    @property
    def requested_memory(self) -> str:
        memory = (self.job.resources.memory or 0) * self.job.ranks
        return values.format_size(memory, self.unit) if memory else ""

    @property
    def wait(self) -> int:
        job = self.job
        return max(0, int((job.started_at or job.ended_at or time.time()) - (job.eligible_at or time.time())))


def _tag(name: str, missing: str = "") -> Callable[[Line], object]:
    return lambda line: line.of_job(line.job.tags.get(name, missing))


def _minutes(line: Line) -> object:
    limit = line.job.resources.time_limit
    return line.of_job("UNLIMITED" if limit is None else -int(-limit // 60))


_NOT_MEASURED = """
    AveCPU AveCPUFreq AveDiskRead AveDiskWrite AvePages AveRSS AveVMSize ConsumedEnergy ConsumedEnergyRaw MaxDiskRead
    MaxDiskWrite MaxPages MaxRSSNode MaxRSSTask MaxVMSize MinCPU Reservation SubmitLine SystemCPU TRESUsageInAve
    TRESUsageInMax TRESUsageInTot TRESUsageOutMax TRESUsageOutTot UserCPU AdminComment Flags GID Group
"""
# fmt: off
FIELDS: dict[str, tuple[int, Callable[[Line], object]]] = {
    "Account": (10, lambda line: line.job.row.project),
    "AllocCPUS": (10, lambda line: line.cpus),
    "AllocNodes": (10, lambda line: len(line.nodes)),
    "AllocTRES": (10, lambda line: line.job.tres if line.job.attempt else ""),
    "Cluster": (10, lambda _: CLUSTER),
    "Comment": (14, _tag("comment")),
    "Constraints": (19, _tag("constraint")),
    "CPUTime": (10, lambda line: format_clock(line.cpus * line.job.elapsed)),
    "CPUTimeRAW": (10, lambda line: line.cpus * line.job.elapsed),
    "DerivedExitCode": (15, lambda line: line.of_job("0:0")),
    "Elapsed": (10, lambda line: format_clock(line.job.elapsed)),
    "ElapsedRaw": (10, lambda line: line.job.elapsed),
    "Eligible": (19, lambda line: format_instant(line.job.eligible_at, "Unknown")),
    "End": (19, lambda line: format_instant(line.job.ended_at, "Unknown")),
    "ExitCode": (8, lambda line: line.exit_code),
    "JobID": (-12, lambda line: line.job.id + line.suffix),
    "JobIDRaw": (-12, lambda line: f"{line.job.raw_id}{line.suffix}"),
    "JobName": (10, lambda line: "batch" if line.is_step else line.job.row.name),
    "MaxRSS": (10, lambda line: line.max_rss),
    "NCPUS": (10, lambda line: line.cpus),
    "NNodes": (8, lambda line: 1 if line.is_step else line.job.node_count),
    "NodeList": (15, lambda line: hostlists.compress(line.nodes) or "None assigned"),
    "NTasks": (8, lambda line: 1 if line.is_step else ""),
    "Partition": (10, lambda line: line.of_job(line.job.partition)),
    "Planned": (10, lambda line: line.of_job(format_clock(line.wait))),
    "Priority": (10, lambda line: line.of_job(line.job.row.job.priority)),
    "QOS": (10, _tag("qos", "normal")),
    "Reason": (22, lambda line: line.of_job(line.job.reason if line.job.attempt is None else "None")),
    "ReqCPUS": (8, lambda line: line.cpus),
    "ReqMem": (10, lambda line: line.of_job(line.requested_memory)),
    "ReqNodes": (8, lambda line: 1 if line.is_step else line.job.resources.ranks),
    "ReqTRES": (10, lambda line: line.of_job(line.job.tres)),
    "Reserved": (10, lambda line: line.of_job(format_clock(line.wait))),
    "Restarts": (8, lambda line: line.of_job(line.job.restarts)),
    "Start": (19, lambda line: format_instant(line.job.started_at, "None" if line.job.ended_at else "Unknown")),
    "State": (10, lambda line: line.state),
    "StdErr": (20, _tag("error")),
    "StdOut": (20, _tag("output")),
    "Submit": (19, lambda line: format_instant(line.job.started_at if line.is_step else line.job.submitted_at, "")),
    "Timelimit": (10, lambda line: line.of_job(format_clock(line.job.resources.time_limit))),
    "TimelimitRaw": (10, _minutes),
    "TotalCPU": (10, lambda line: line.total_cpu),
    "UID": (6, lambda line: line.of_job(uid(line.job.row.user))),
    "User": (9, lambda line: line.of_job(line.job.row.user)),
    "WCKey": (10, _tag("wckey")),
    "WorkDir": (20, _tag("folder")),
    **dict.fromkeys(_NOT_MEASURED.split(), (10, lambda _: "")),
}
# fmt: on


def main(arguments: list[str]) -> int:
    options = PARSER.parse_only_options(arguments)
    if "helpformat" in options:
        print("\n".join(sorted(FIELDS, key=str.lower)))
        return 0
    default = (
        BRIEF
        if "brief" in options
        else LONG
        if "long" in options
        else os.environ.get("SACCT_FORMAT") or DEFAULT
    )
    table = Accounting(FIELDS, options.get("format", default))
    if (unit := options.get("units", "").upper()) not in ("", *"KMGTP"):
        raise SlurmError(f"Invalid --units {unit[:20]!r}; give one of K, M, G, T and P")
    ids = job_ids.parse_list(options.get("jobs", ""))
    table.print(_lines(_choose(Client(), options, ids), options, ids, unit), options)
    return 0


def _choose(client: Client, options: Options, ids: list[job_ids.JobId]) -> list[Job]:
    now = time.time()
    since, until = (
        values.instant(name, options[name], now, is_future=False) if name in options else None
        for name in ("starttime", "endtime")
    )
    if since is None and not ids:
        since = now if "states" in options else values.instant("starttime", "today", now, is_future=False)
    if not (ids or options.keys() & {"allusers", "user"}) and client.status().role != "admin":
        options = options | {"me": ""}
    wanted = Filter(client, options)
    if ids:
        found = jobs.find(client, ids)
    else:
        start = datetime.fromtimestamp(since or 0)
        found = jobs.in_order(
            client.all_jobs(since=start, user=wanted.only("user"), search=wanted.only("name"))
        )
    return [
        job
        for job in wanted.apply(found)
        if (job.ended_at or now) >= min(since or 0, now) and (until is None or int(job.submitted_at) <= until)
    ]


def _lines(found: list[Job], options: Options, ids: list[job_ids.JobId], unit: str) -> Iterator[Line]:
    steps = {id.step for id in ids} or {None}
    for group in found:
        earlier = group.earlier_runs() if "duplicates" in options else ()
        for job in (*earlier, *(group.each_task() if "array" in options else [group])):
            yield Line(job, False, unit)
            if (
                "allocations" not in options
                and job.attempt
                and "output" in job.tags
                and steps & {None, "batch"}
            ):
                yield Line(job, True, unit)
