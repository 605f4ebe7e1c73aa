"""The commands of `scontrol` that need the cluster."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from rota.sdk.client import Client
from rota.slurm.errors import SlurmError
from rota.slurm.listing import jobs, nodes, records
from rota.slurm.listing.jobs import Job
from rota.slurm.syntax import hostlists, job_ids, values
from rota.slurm.syntax.arguments import VERSION

_CONFIG = {
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "ClusterName": nodes.CLUSTER,
    "KillWait": "30 sec",
    "MaxArraySize": job_ids.MAX_ARRAY_SIZE,
    "MinJobAge": f"{jobs.MIN_JOB_AGE_SECONDS} sec",
    "MpiDefault": "none",
    "SelectType": "select/cons_tres",
    "SLURM_VERSION": VERSION.split()[1],
}


def run(verb: str, words: list[str], *, one_line: bool) -> None:
    client = Client()
    if verb == "show" and words:
        subject, _, name = words[0].partition("=")
        _show(client, subject.lower(), name or " ".join(words[1:]), one_line)
    elif verb in ("hold", "uhold", "release", "suspend", "resume", "requeue", "requeuehold"):
        _control(client, verb, [id for word in words for id in _named_jobs(client, word)])
    elif verb == "update":
        _update(client, words)
    elif verb == "write" and len(words) > 1 and words[0] == "batch_script":
        _write_script(client, words[1], words[2] if len(words) > 2 else f"slurm-{words[1]}.sh")
    elif verb == "ping":
        leader = client.status().leader
        print(f"Slurmctld(primary) at {leader or nodes.CLUSTER} is {'UP' if leader else 'DOWN'}")
    else:
        raise SlurmError(f"invalid keyword: {verb[:100]!r}; --help lists those that Rota has")


def _show(client: Client, subject: str, name: str, one_line: bool) -> None:
    def means(word: str) -> bool:
        return bool(subject) and word.startswith(subject)

    if means("jobs") or subject == "jobid":
        recent = None if name else client.all_jobs(since=f"{jobs.MIN_JOB_AGE_SECONDS}s")
        found = [
            records.of_job(job) for job in (_find(client, name) if recent is None else jobs.in_order(recent))
        ]
        if not found:
            print("No jobs in the system")
    elif means("nodes") or subject == "nodename":
        known = {node.name: node for node in client.nodes()}
        if missing := [each for each in hostlists.expand(name) if each not in known]:
            raise SlurmError(f"Node {missing[0]} not found")
        found = [records.of_node(known[each]) for each in hostlists.expand(name) or known]
    elif means("partitions") or subject == "partitionname":
        members = nodes.by_partition(client.nodes())
        if name and name not in members:
            raise SlurmError(f"Partition {name[:100]} not found")
        found = [records.of_partition(each, members[each]) for each in ([name] if name else members)]
    elif means("configuration"):
        print(f"Configuration data as of {values.format_instant(time.time(), '')}")
        print("\n".join(f"{key:<23} = {value}" for key, value in _CONFIG.items()))
        return
    elif means("reservations"):
        print("No reservations in the system")
        return
    else:
        raise SlurmError(f"invalid entity: {subject[:100]} for keyword: show")
    records.print_records(found, one_line=one_line)


def _find(client: Client, text: str) -> list[Job]:
    if not (found := jobs.find(client, job_ids.parse_list(text))):
        raise SlurmError("Invalid job id specified")
    return found


def _named_jobs(client: Client, word: str) -> list[job_ids.JobId]:
    """The jobs of a list of ids, or of `name=NAME`, which means the caller's unfinished jobs with that name."""
    key, _, value = word.rpartition("=")
    if key.lower() not in ("name", "jobname"):
        return job_ids.parse_list(value)
    rows = client.all_jobs(unfinished=True, user=client.status().user, search=value[:256])
    if not (numbers := {row.experiment for row in rows if row.name == value}):
        raise SlurmError(f"You have no unfinished job named {value[:100]!r}")
    return [job_ids.JobId(str(number)) for number in sorted(numbers)]


def _control(client: Client, verb: str, ids: list[job_ids.JobId]) -> None:
    if not ids:
        raise SlurmError(f"too few arguments for keyword: {verb}")
    signal.signal(
        signal.SIGTERM, signal.SIG_IGN
    )  # a job that requeues itself is stopped before this has its answer
    among = jobs.of_experiments(client, ids)
    for id in ids:
        if not (found := jobs.select(among, [id])):
            raise SlurmError(f"Invalid job id specified for job {id.text}")
        if verb.startswith("requeue"):
            _requeue(client, id.text, found, among, holds=verb == "requeuehold")
            continue
        if not any(job.state in jobs.ACTIVE for job in found):
            raise SlurmError(f"Job has already finished for job {id.text}")
        state = {"suspend": "RUNNING", "resume": "SUSPENDED"}.get(verb, "PENDING")
        chosen = [job for job in found if job.state == state]
        if not chosen and state != "PENDING":
            raise SlurmError(f"Job is not {state.lower()} for job {id.text}")
        change: Callable[[str], object] = client.unpause if verb in ("release", "resume") else client.pause
        for ref in jobs.fewest_refs(chosen, among):
            change(ref)


def _requeue(client: Client, text: str, found: list[Job], among: list[Job], *, holds: bool) -> None:
    if "no-requeue" in found[0].tags or (found[0].is_ours and "output" not in found[0].tags):
        raise SlurmError(f"Requested operation is presently disabled for job {text}")
    running = jobs.fewest_refs([job for job in found if job.state in jobs.ACTIVE - {"PENDING"}], among)
    failed = [ref for job in found if job.state not in (*jobs.ACTIVE, "COMPLETED") for ref in job.refs]
    if not running and not failed:
        if found[0].state == "PENDING":
            raise SlurmError(f"Job is pending execution for job {text}")
        raise SlurmError(
            f"Job {text} has completed; `rota rerun {found[0].row.experiment}` runs it again as a new job"
        )
    for ref in (*running, *failed):
        client.requeue(ref) if ref in running else client.retry(ref)
        if holds:
            client.pause(ref)


def _update(client: Client, words: list[str]) -> None:
    if len(words) > 1 and "=" not in words[0] + words[1]:  # as in `job 41`
        words = [f"{words[0]}={words[1]}", *words[2:]]
    given = {key.lower(): value for key, _, value in (word.partition("=") for word in words) if value}
    if names := given.pop("nodename", None) or given.pop("node", None):
        state, reason = given.pop("state", "").upper(), given.pop("reason", "")
        if given or state not in ("DRAIN", "DOWN", "RESUME", "UNDRAIN", "IDLE"):
            raise SlurmError("Of a node, Rota can update State=DRAIN or State=RESUME, and Reason")
        for name in hostlists.expand(names):
            client.drain(name, reason) if state in ("DRAIN", "DOWN") else client.undrain(name)
        return
    text = given.pop("jobid", None) or given.pop("job", None)
    if (
        not text
        or not given
        or not given.keys() <= {"timelimit", "timelimit+", "timelimit-", "nice", "priority"}
    ):
        raise SlurmError(
            "Of a job, Rota can update TimeLimit, Nice and Priority, as in JobId=41 TimeLimit=2:00:00"
        )
    found = _find(client, text)
    among = jobs.of_experiments(client, job_ids.parse_list(text))
    if not (active := [job for job in found if job.state in jobs.ACTIVE]):
        raise SlurmError(f"Job has already finished for job {text}")
    for ref in jobs.fewest_refs(active, among):
        for key, value in given.items():
            if key.startswith("timelimit"):
                client.set_time_limit(ref, _new_limit(active[0], key.removeprefix("timelimit") + value))
            else:
                client.set_priority(ref, values.whole(key, value, -(10**9)) * (-1 if key == "nice" else 1))


def _new_limit(job: Job, text: str) -> float | None:
    if text[0] not in "+-" or text == "-1":
        return values.time_limit("time", text)
    change, limit = values.time_limit("time", text[1:]) or 0, job.resources.time_limit
    return limit and max(1.0, limit + change if text[0] == "+" else limit - change)


def _write_script(client: Client, text: str, path: str) -> None:
    job = _find(client, text)[0]
    if "output" not in job.tags:
        raise SlurmError(f"job script retrieval failed: {text} is not a batch job")
    blob = b"".join(client.http.chunks(f"/v1/blobs/{job.tags['attachment']}"))
    script = os.fsencode(json.loads(blob.partition(b"\n")[2])["script"])
    if path == "-":
        sys.stdout.buffer.write(script)
    else:
        Path(path).write_bytes(script)
        print(f"batch script for job {text} written to {path}")
