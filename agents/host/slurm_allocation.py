"""The settings that an agent takes from the Slurm allocation that it runs in."""

import os
import re
import subprocess
import time
from collections.abc import Mapping

from rota.agents.errors import AgentError
from rota.config.agent import AgentSettings
from rota.schemas.base.bounds import MAX_SECONDS

SQUEUE_TIMEOUT_SECONDS = 60.0


def defaults(given: AgentSettings, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """ROTA_* variables for the settings that the user has not given. Empty outside an allocation."""
    if not (job := environ.get("SLURM_JOB_ID")):
        return {}
    if not (cpus := environ.get("SLURM_CPUS_ON_NODE")):
        raise AgentError(
            f"This shell belongs to the Slurm job {job}, but is not on one of its nodes; use `srun rota agent`."
        )
    found = {"ROTA_CPUS": cpus, "ROTA_LIFETIME": given.lifetime or f"{_seconds_left(job, environ):.0f}s"}
    per_cpu = int(environ.get("SLURM_MEM_PER_CPU") or 0) * int(cpus)
    if megabytes := int(environ.get("SLURM_MEM_PER_NODE") or per_cpu):
        found["ROTA_MEMORY"] = f"{megabytes}M"
    if not environ.get("CUDA_VISIBLE_DEVICES"):  # Slurm leaves it unset for a job with no GPUs
        found["ROTA_GPUS"] = "0"
    if (
        given.state_dir is None
    ):  # the home folder is usually shared, and one host may hold several allocations
        name = given.name or f"{given.node_name}-{job}"
        found |= {
            "ROTA_NAME": name,
            "ROTA_STATE_DIR": str(given.state_folder.with_name("allocations") / name),
        }
    return found


def _seconds_left(job: str, environ: Mapping[str, str]) -> float:
    if end := environ.get("SLURM_JOB_END_TIME"):  # Slurm sets it since 23.02
        return min(MAX_SECONDS, max(1.0, int(end) - time.time()))
    command = ["squeue", "--noheader", "--format=%L", f"--jobs={job}"]
    try:
        left = subprocess.run(
            command, env=environ, capture_output=True, text=True, check=True, timeout=SQUEUE_TIMEOUT_SECONDS
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError) as error:
        raise AgentError(
            f"squeue cannot say when the Slurm job {job} ends ({error}); give --lifetime."
        ) from None
    if left in ("UNLIMITED", "NOT_SET"):
        return MAX_SECONDS
    if not (clock := re.fullmatch(r"(?:([0-9]+)-)?(?:([0-9]+):)?([0-9]+):([0-9]+)", left)):
        raise AgentError(f"squeue gives the time left of the Slurm job {job} as {left!r}; give --lifetime.")
    days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
    return min(MAX_SECONDS, max(1, ((days * 24 + hours) * 60 + minutes) * 60 + seconds))
