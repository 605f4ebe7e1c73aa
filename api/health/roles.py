"""Health check for the processes that `rota up` supervises, which it lists in `run.json`."""

import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from msgspec import Struct

from rota.api.health import ROLE_DOWN, ROLE_RESTARTING
from rota.schemas.base import codec
from rota.schemas.views import ClusterProblem

RUN_VARIABLE = "ROTA_RUN_ID"
"""The environment variable that gives each supervised process the id of its `rota up` run."""
RESTART_LOOP_COUNT = 3
RESTART_LOOP_SECONDS = 600.0
"""`RESTART_LOOP_COUNT` restarts within this time are reported as a restart loop."""
STABLE_SECONDS = 30.0
"""A process that has stayed up this long is no longer reported as being in a restart loop."""


class _Run(Struct):
    """The part of `rota.local.home.RunRecord` that is needed here."""

    id: str
    processes: dict[str, int] = {}
    restarts: dict[str, list[float]] = {}


def role_problems(home: Path, run_id: str) -> Iterator[ClusterProblem]:
    try:
        run = codec.decode((home / "run.json").read_bytes(), _Run)
    except (OSError, codec.Malformed):
        return
    now = time.time()
    for name, pid in run.processes.items() if run.id == run_id else ():
        log, state = home / "logs" / f"{name}.log", _process_state(pid)
        restarts = [at for at in run.restarts.get(name, ()) if now - at < RESTART_LOOP_SECONDS]
        if state == psutil.STATUS_STOPPED:
            yield ClusterProblem(
                ROLE_DOWN, f"The {name} process is suspended; `kill -CONT {pid}` resumes it."
            )
        elif len(restarts) >= RESTART_LOOP_COUNT and now - restarts[-1] < STABLE_SECONDS:
            yield ClusterProblem(
                ROLE_RESTARTING, f"The {name} process keeps ending and restarting; see {log}."
            )
        elif state in (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE):
            yield ClusterProblem(ROLE_DOWN, f"The {name} process is not running; see {log}.")


def _process_state(pid: int) -> str:
    try:
        return psutil.Process(pid).status()
    except psutil.Error:
        return psutil.STATUS_DEAD
