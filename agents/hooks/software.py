"""Find out which image or virtual environment a rank really gets, for `rota provenance`."""

import hashlib
import logging
import re
from pathlib import Path

from rota.agents.errors import StartError
from rota.agents.hooks.base import Hook
from rota.agents.owner import acting_as
from rota.agents.runtimes.context import RankContext
from rota.agents.runtimes.relayed import RelayedRuntime
from rota.schemas.spec.software import Software

log = logging.getLogger(__name__)

_MAX_CONFIG_CHARACTERS = 1 << 16


class SoftwareHook(Hook):
    """Runs after `setup`, which may install more, and once the container exists. It never fails a rank."""

    def needs_prestart(self, context: RankContext) -> bool:
        return context.start.shape.runtime != "process" or context.start.launch.environment is not None

    def prestart(self, context: RankContext) -> None:
        rank_state = context.rank_state
        runtime = self.services.runtimes[context.start.shape.runtime]
        try:
            if isinstance(runtime, RelayedRuntime):
                rank_state.software = runtime.image_of(context)
            elif venv := rank_state.variables.get("VIRTUAL_ENV"):
                with acting_as(context.account.owner):
                    rank_state.software = Software(environment=environment_hash(Path(venv)))
        except (StartError, OSError) as error:
            log.warning("What %s runs on is not recorded: %s", context.start.job, error)


def environment_hash(venv: Path) -> str | None:
    """A hash of the Python version and the installed packages, which is the same wherever those are."""
    if not (config := venv / "pyvenv.cfg").is_file():
        return None
    with config.open(errors="replace") as file:
        version = re.findall(r"(?m)^version(?:_info)? *= *(\S+)", file.read(_MAX_CONFIG_CHARACTERS))[:1]
    packages = sorted(path.name.lower() for path in venv.glob("lib/*/site-packages/*.dist-info"))
    return hashlib.sha256("\n".join([*version, *packages]).encode(errors="replace")).hexdigest()
