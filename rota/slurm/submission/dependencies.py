"""`--dependency`, as references and conditions for Rota's `after`."""

from typing import NamedTuple

from rota.sdk.client import Client
from rota.slurm.errors import SlurmError
from rota.slurm.listing import jobs
from rota.slurm.syntax.job_ids import JobId

CONDITIONS = {"afterok": "success", "afternotok": "unsuccessful", "afterany": "always", "after": "started"}
_STRENGTH = ("started", "always", "success", "unsuccessful")


class Dependencies(NamedTuple):
    """What a job waits for."""

    after: list[str]
    corresponding: list[int]
    """The arrays of `aftercorr`. The job waits for all of each, and its tasks then check their counterparts."""


def resolve(client: Client, text: str, name: str, *, is_array: bool) -> Dependencies:
    if "?" in text:
        raise _problem("Rota can wait for all of several jobs, but not for any one of them (`?`)")
    wanted: list[tuple[str, str]] = []
    corresponding = []
    for clause in filter(None, map(str.strip, text.split(","))):
        kind, *ids = clause.split(":") if not clause[0].isdigit() else ["afterany", *clause.split(":")]
        if kind == "singleton" and not ids:
            wanted += ((ref, "always") for ref in _namesakes(client, name))
            continue
        if kind not in (*CONDITIONS, "aftercorr") or not ids or not all(ids):
            raise _problem(
                f"write {clause[:100]!r} like afterok:41:42, with {', '.join(CONDITIONS)} or aftercorr"
            )
        if "+" in clause:
            raise _problem("Rota cannot wait for minutes after a job's start; use --begin")
        for id in map(JobId, ids):
            if not (found := jobs.find(client, [id])):
                raise _problem(f"there is no job {id.text}")
            is_by_task = kind == "aftercorr" and is_array and id.tasks is None and found[0].is_array
            corresponding += [id.experiment] * is_by_task
            wanted += (
                (ref, "always" if is_by_task else CONDITIONS.get(kind, "success")) for ref in _refs(id, found)
            )
    conditions: dict[str, str] = {}
    for ref, condition in sorted(wanted, key=lambda each: _STRENGTH.index(each[1])):
        if (conditions.get(ref), condition) == ("success", "unsuccessful"):
            raise _problem(f"{ref} cannot both succeed and fail")
        conditions[ref] = condition
    return Dependencies([f"{ref}:{condition}" for ref, condition in conditions.items()], corresponding)


def _refs(id: JobId, found: list[jobs.Job]) -> list[str]:
    """A job is named by its group, since an experiment whose only job was skipped counts as a success."""
    if id.tasks is not None:
        return [ref for job in found for ref in job.refs]
    groups = {job.row.job.group for job in found}
    return [f"{id.experiment}/{groups.pop()}" if len(groups) == 1 else str(id.experiment)]


def _namesakes(client: Client, name: str) -> set[str]:
    rows = client.all_jobs(unfinished=True, user=client.status().user, search=name[:256])
    return {str(row.experiment) for row in rows if row.name == name}


def _problem(cause: str) -> SlurmError:
    return SlurmError(f"Job dependency problem: {cause}")
