"""`squeue`: list the jobs that wait or run."""

import os
import time
from collections.abc import Callable

from rota.sdk.client import Client
from rota.slurm.errors import SlurmError
from rota.slurm.listing import jobs, tables
from rota.slurm.listing.filters import Filter, uid
from rota.slurm.listing.jobs import Job
from rota.slurm.listing.nodes import CLUSTER
from rota.slurm.listing.tables import Field
from rota.slurm.syntax import hostlists, job_ids, values
from rota.slurm.syntax.arguments import Options, Parser
from rota.slurm.syntax.values import format_clock, format_instant

PARSER = Parser(
    "squeue [OPTIONS]",
    """A,account+ a,all r,array array-unique o,format= O,Format= h,noheader hide i,iterate= j,job,jobs? l,long local
    M,cluster,clusters= me n,name+ noconvert w,node,nodes,nodelist= only-job-state p,partition,partitions+ P,priority
    q,qos+ S,sort= start t,state,states+ u,users,user+ v,verbose""",
)
DEFAULT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
START = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"


def _time_left(job: Job) -> str:
    limit = job.resources.time_limit
    return format_clock(limit and limit - job.elapsed, short=True)


def _where(job: Job) -> str:
    has_reason = job.state in ("PENDING", "FAILED", "TIMEOUT", "OUT_OF_MEMORY")
    return f"({job.reason})" if has_reason else hostlists.compress(job.nodes)


def _tag(name: str, missing: str = "(null)") -> Callable[[Job], str]:
    return lambda job: job.tags.get(name) or missing


# fmt: off
FIELDS: list[Field[Job]] = [
    Field("a", "account", "ACCOUNT", lambda job: job.row.project),
    Field("A", "jobid", "JOBID", lambda job: job.raw_id),
    Field("b", "tres-per-node gres", "TRES_PER_NODE", lambda job: job.gres),
    Field("B", "batchhost", "EXEC_HOST", lambda job: job.nodes[0] if job.nodes else "n/a"),
    Field("c", "mincpus", "MIN_CPUS", _tag("cpus-per-task", "1")),
    Field("C", "numcpus", "CPUS", lambda job: job.cpus),
    Field("d", "mintmpdisk", "MIN_TMP_DISK", lambda _: 0),
    Field("D", "numnodes", "NODES", lambda job: job.node_count),
    Field("e", "endtime", "END_TIME", lambda job: format_instant(job.end_time, "NONE" if job.start_time else "N/A")),
    Field("E", "dependency", "DEPENDENCY", lambda job: job.dependency),
    Field("f", "feature", "FEATURES", _tag("constraint")),
    Field("F", "arrayjobid", "ARRAY_JOB_ID", lambda job: job.row.experiment),
    Field("g", "groupname", "GROUP", lambda job: job.row.project),
    Field("G", "groupid", "GROUP", lambda _: "N/A"),
    Field("h", "oversubscribe", "OVER_SUBSCRIBE", lambda _: "OK"),
    Field("H", "sockets", "SOCKETS_PER_NODE", lambda _: "*"),
    Field("I", "cores", "CORES_PER_SOCKET", lambda _: "*"),
    Field("J", "threads", "THREADS_PER_CORE", lambda _: "*"),
    Field("O", "contiguous", "CONTIGUOUS", lambda _: 0),
    Field("X", "corespec", "CORE_SPEC", lambda _: "N/A"),
    Field("i", "jobarrayid", "JOBID", lambda job: job.id),
    Field("j", "name", "NAME", lambda job: job.row.name),
    Field("k", "comment", "COMMENT", _tag("comment")),
    Field("K", "arraytaskid", "ARRAY_TASK_ID", lambda job: job.task_list if job.is_array else "N/A"),
    Field("l", "timelimit", "TIME_LIMIT", lambda job: format_clock(job.resources.time_limit, short=True)),
    Field("L", "timeleft", "TIME_LEFT", _time_left),
    Field("m", "minmemory", "MIN_MEMORY", lambda job: values.format_size(job.resources.memory or 0)),
    Field("M", "timeused", "TIME", lambda job: format_clock(job.elapsed, short=True)),
    Field("n", "reqnodes", "REQ_NODES", _tag("nodelist", "")),
    Field("N", "nodelist", "NODELIST", lambda job: hostlists.compress(job.nodes)),
    Field("o", "command", "COMMAND", lambda job: job.command),
    Field("p", "priority", "PRIORITY", lambda job: job.row.job.priority),
    Field("P", "partition", "PARTITION", lambda job: job.partition),
    Field("q", "qos", "QOS", _tag("qos", "normal")),
    Field("Q", "prioritylong", "PRIORITY", lambda job: job.row.job.priority),
    Field("r", "reason", "REASON", lambda job: job.reason),
    Field("R", "reasonlist", "NODELIST(REASON)", _where),
    Field("S", "starttime", "START_TIME", lambda job: format_instant(job.start_time, "N/A")),
    Field("t", "statecompact", "ST", lambda job: jobs.SHORT_STATES[job.state]),
    Field("T", "state", "STATE", lambda job: job.state),
    Field("u", "username", "USER", lambda job: job.row.user),
    Field("U", "userid", "UID", lambda job: uid(job.row.user)),
    Field("v", "reservation", "RESERVATION", lambda _: "(null)"),
    Field("V", "submittime", "SUBMIT_TIME", lambda job: format_instant(job.submitted_at, "N/A")),
    Field("w", "wckey", "WCKEY", _tag("wckey")),
    Field("W", "licenses", "LICENSES", lambda _: "(null)"),
    Field("x", "excnodes", "EXC_NODES", _tag("exclude", "")),
    Field("y", "nice", "NICE", lambda job: -job.row.job.priority),
    Field("Y", "schednodes", "SCHEDNODES", lambda _: "(null)"),
    Field("z", "sct", "S:C:T", lambda _: "*:*:*"),
    Field("Z", "workdir", "WORK_DIR", _tag("folder")),
    Field("", "accruetime", "ACCRUE_TIME", lambda job: format_instant(job.eligible_at, "N/A")),
    Field("", "tres-per-job", "TRES_PER_JOB", lambda _: "N/A"),
    Field("", "tres-per-task", "TRES_PER_TASK", lambda _: "N/A"),
    Field("", "batchflag", "BATCH_FLAG", lambda job: int("output" in job.tags)),
    Field("", "cluster", "CLUSTER", lambda _: CLUSTER),
    Field("", "cpus-per-task", "CPUS_PER_TASK", _tag("cpus-per-task", "1")),
    Field("", "eligibletime", "ELIGIBLE_TIME", lambda job: format_instant(job.eligible_at, "N/A")),
    Field("", "exit_code", "EXIT_CODE", lambda job: job.exit[0] << 8 | job.exit[1]),
    Field("", "numtasks", "TASKS", lambda job: job.task_count),
    Field("", "pendingtime", "PENDING_TIME", lambda job: int((job.started_at or time.time()) - job.submitted_at)),
    Field("", "requeue", "REQUEUE", lambda job: int("no-requeue" not in job.tags)),
    Field("", "restartcnt", "RESTART_COUNT", lambda job: job.restarts),
    Field("", "stderr", "STDERR", lambda job: job.file("error")),
    Field("", "stdin", "STDIN", lambda job: job.file("input")),
    Field("", "stdout", "STDOUT", lambda job: job.file("output")),
    Field("", "tres-alloc tres", "TRES_ALLOC", lambda job: job.tres),
]
_SORT_KEYS: dict[str, Callable[[Job], object]] = {field.letter: field.read for field in FIELDS if field.letter} | {
    "i": lambda job: job.row.experiment,
    "l": lambda job: job.resources.time_limit,
    "L": lambda job: job.resources.time_limit and job.resources.time_limit - job.elapsed,
    "m": lambda job: job.resources.memory or 0,
    "M": lambda job: job.elapsed,
}
_FROM_VARIABLES = {
    "ACCOUNT": "account", "FORMAT": "format", "FORMAT2": "Format", "NAMES": "name", "PARTITION": "partition",
    "SORT": "sort", "STATES": "states", "USERS": "user",
}
# fmt: on


def main(arguments: list[str]) -> int:
    flags, words = PARSER.parse(arguments, intermixed=True)
    if words and flags.get("jobs") != "":
        raise SlurmError(f"Unrecognized option: {words[0]}")
    options = {
        name: value for key, name in _FROM_VARIABLES.items() if (value := os.environ.get(f"SQUEUE_{key}"))
    }
    if flags.keys() & {"format", "Format", "long", "start"}:
        options = {name: value for name, value in options.items() if name.lower() != "format"}
    if "start" in flags:
        options |= {"states": "PENDING", "sort": "S"}
    options |= flags
    ids = job_ids.parse_list(",".join([options.get("jobs", ""), *words]))
    table = tables.Format(
        FIELDS, options, START if "start" in options else LONG if "long" in options else DEFAULT
    )
    client = Client()
    wanted = Filter(client, options)
    while True:
        if options.keys() & {"long", "iterate"} and "noheader" not in options:
            print(time.ctime())
        table.print(_choose(client, options, wanted, ids), header="noheader" not in options)
        if "iterate" not in options:
            return 0
        print(flush=True)
        time.sleep(values.whole("iterate", options["iterate"]))


def _choose(client: Client, options: Options, wanted: Filter, ids: list[job_ids.JobId]) -> list[Job]:
    states = wanted.states or jobs.ACTIVE
    if ids:
        found = jobs.find(client, ids)
        if len(ids) == 1 and not found:
            raise SlurmError("Invalid job id specified")
    else:
        since = None if states <= jobs.ACTIVE else f"{jobs.MIN_JOB_AGE_SECONDS}s"
        rows = client.all_jobs(
            unfinished=not since, since=since, user=wanted.only("user"), search=wanted.only("name")
        )
        found = jobs.in_order(rows)
    found = [job for job in wanted.apply(found) if job.state in states]
    # Only waiting tasks share a line, as in Slurm.
    found = [
        each
        for job in found
        for each in (job.each_task() if "array" in options or job.state != "PENDING" else [job])
    ]
    tables.sort(found, options.get("sort", "P,t,-p"), _SORT_KEYS)
    return found
