"""The records of `scontrol show`: jobs, nodes and partitions as lines of `Key=value`."""

from collections.abc import Iterable, Sequence

from rota.schemas.views import Node
from rota.slurm.listing import nodes
from rota.slurm.listing.filters import uid
from rota.slurm.listing.jobs import Job
from rota.slurm.listing.tables import plain
from rota.slurm.syntax import hostlists
from rota.slurm.syntax.values import MEGABYTE, format_clock, format_instant, format_size

Record = list[dict[str, object]]
"""The keys and values of each line."""


def print_records(records: Iterable[Record], *, one_line: bool) -> None:
    for record in records:
        lines = [" ".join(f"{key}={plain(value)}" for key, value in line.items()) for line in record if line]
        print(" ".join(lines) if one_line else "\n   ".join(lines) + "\n")


def of_job(job: Job) -> Record:
    row, tags = job.row, job.tags
    array: dict[str, object] = (
        {"ArrayJobId": row.experiment, "ArrayTaskId": job.task_list} if job.is_array else {}
    )
    if row.max_parallel:
        array["ArrayTaskThrottle"] = row.max_parallel
    streams = {"StdErr": "error", "StdIn": "input", "StdOut": "output"}
    return [
        {"JobId": job.raw_id, **array, "JobName": row.name},
        {"UserId": f"{row.user}({uid(row.user)})"},
        {
            "Priority": row.job.priority,
            "Nice": -row.job.priority,
            "Account": row.project,
            "QOS": tags.get("qos", "normal"),
        },
        {"JobState": job.state, "Reason": job.reason, "Dependency": job.dependency},
        {
            "Requeue": int("no-requeue" not in tags),
            "Restarts": job.restarts,
            "BatchFlag": int("output" in tags),
            "Reboot": 0,
            "ExitCode": "{}:{}".format(*job.exit),
        },
        {
            "RunTime": format_clock(job.elapsed),
            "TimeLimit": format_clock(job.resources.time_limit),
            "TimeMin": "N/A",
        },
        {
            "SubmitTime": format_instant(job.submitted_at, ""),
            "EligibleTime": format_instant(job.eligible_at, "Unknown"),
        },
        {
            "StartTime": format_instant(job.start_time, "Unknown"),
            "EndTime": format_instant(job.end_time, "Unknown"),
            "Deadline": "N/A",
        },
        {"Partition": job.partition},
        {"ReqNodeList": tags.get("nodelist", "(null)"), "ExcNodeList": tags.get("exclude", "(null)")},
        {"NodeList": hostlists.compress(job.nodes)},
        {"BatchHost": job.nodes[0]} if job.nodes else {},
        {
            "NumNodes": job.node_count,
            "NumCPUs": job.cpus,
            "NumTasks": job.task_count,
            "CPUs/Task": tags.get("cpus-per-task", 1),
        },
        {"TRES": job.tres},
        {"MinCPUsNode": job.cpus // job.ranks, "MinMemoryNode": format_size(job.resources.memory or 0)},
        {"Features": tags.get("constraint", "(null)")},
        {"Command": job.command},
        {"WorkDir": tags.get("folder", "(null)")},
        {"Comment": tags["comment"]} if "comment" in tags else {},
        *(dict[str, object]({key: job.file(stream)}) for key, stream in streams.items() if stream in tags),
        {"TresPerNode": job.gres} if job.resources.gpus else {},
    ]


def of_node(node: Node) -> Record:
    allocated, _, _, total = nodes.cpu_counts(node)
    features, used_memory = ",".join(nodes.features(node)) or "(null)", node.memory - node.free.memory
    states = {"draining": "MIXED+DRAIN", "drained": "IDLE+DRAIN"}
    state = nodes.state(node)
    return [
        {"NodeName": node.name},
        {"CPUAlloc": allocated, "CPUEfctv": total, "CPUTot": total, "CPULoad": nodes.load(node)},
        {"AvailableFeatures": features},
        {"ActiveFeatures": features},
        {"Gres": nodes.gres(node)},
        {"NodeAddr": node.address, "NodeHostName": node.name, "Version": node.version},
        {
            "RealMemory": node.memory // MEGABYTE,
            "AllocMem": used_memory // MEGABYTE,
            "FreeMem": nodes.free_megabytes(node),
        },
        {"State": states.get(state, state.upper().replace("*", "+NOT_RESPONDING"))},
        {"Partitions": ",".join(nodes.partitions(node))},
        {"CfgTRES": _tres(total, node.memory, len(node.gpus))},
        {"AllocTRES": _tres(allocated, used_memory, sum(gpu.free < 1 for gpu in node.gpus))},
        {"Reason": node.drain_reason} if node.drain_reason else {},
    ]


def of_partition(name: str, members: Sequence[Node]) -> Record:
    cpus, memory = sum(int(node.cpus) for node in members), sum(node.memory for node in members)
    names = sorted((node.name for node in members), key=hostlists.sort_key)
    return [
        {"PartitionName": name},
        {"AllowGroups": "ALL", "AllowAccounts": "ALL", "AllowQos": "ALL"},
        {"AllocNodes": "ALL", "Default": "YES" if name == nodes.DEFAULT_PARTITION else "NO", "QoS": "N/A"},
        {"MaxNodes": "UNLIMITED", "MaxTime": "UNLIMITED", "MinNodes": 0, "MaxCPUsPerNode": "UNLIMITED"},
        {"Nodes": hostlists.compress(names)},
        {"State": "UP", "TotalCPUs": cpus, "TotalNodes": len(members)},
        {"DefMemPerNode": "UNLIMITED", "MaxMemPerNode": "UNLIMITED"},
        {"TRES": _tres(cpus, memory, sum(len(node.gpus) for node in members), len(members))},
    ]


def _tres(cpus: int, memory: int, gpus: int, node_count: int = 0) -> str:
    whole_megabytes = memory // MEGABYTE * MEGABYTE
    parts = {
        "cpu": cpus,
        "mem": whole_megabytes and format_size(whole_megabytes),
        "node": node_count,
        "gres/gpu": gpus,
    }
    return ",".join(f"{name}={value}" for name, value in parts.items() if value)
