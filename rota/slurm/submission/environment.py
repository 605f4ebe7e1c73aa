"""`--export`: the variables that a job or a step takes from its submitter."""

import os
import re

from rota.slurm.node.job import without_job_commands

_OF_THE_SUBMITTERS_JOB = re.compile(
    r"ROTA_(?!HOME$|JOIN$|CACHE$).*|CUDA_VISIBLE_DEVICES|SLURMD_NODENAME|SLURM_((JOB|ARRAY|STEP|SUBMIT|CPUS|GPU|MEM_PER"
    r"|NTASKS|TASK).*|NODELIST|NNODES|NPROCS|PROCID|LOCALID|NODEID|GTIDS|RESTART_COUNT|DISTRIBUTION|OVERCOMMIT)"
)
"""Variables that describe the job that submits, or hold its token. The new job gets its own."""


def exported(export: str) -> dict[str, str]:
    """The variables of `ALL`, `NONE`, or a list of names and assignments, which may begin with `ALL`."""
    words = re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", export)
    found = dict(os.environ) if not words or "ALL" in map(str.upper, words) else {}
    for word in words:
        name, equals, value = word.partition("=")
        if equals:
            found[name] = value[1:-1] if re.fullmatch(r"""(["']).*\1""", value, re.DOTALL) else value
        elif name in os.environ and name.upper() not in ("ALL", "NONE", "NIL"):
            found[name] = os.environ[name]
    if "PATH" in found:
        found["PATH"] = without_job_commands(found["PATH"])
    return found


def for_job(export: str) -> dict[str, str]:
    return {
        name: value for name, value in exported(export).items() if not _OF_THE_SUBMITTERS_JOB.fullmatch(name)
    }


def for_step(export: str) -> dict[str, str]:
    """A step always has the job's SLURM_ variables, and gets Rota's from its own node."""
    of_job = {name: value for name, value in os.environ.items() if name.startswith("SLURM")}
    return {
        name: value for name, value in (of_job | exported(export)).items() if not name.startswith("ROTA_")
    }


def umask() -> int:
    os.umask(mask := os.umask(0))
    return mask
