"""Running all checks, on a temporary state folder inside the real one, so that an agent may be running meanwhile."""

import asyncio
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rota.agents.check import host, runtimes
from rota.agents.check.trial import Trials
from rota.agents.errors import AgentError
from rota.agents.host.machine import Machine
from rota.agents.keeper.launch import end_keeper
from rota.agents.state.directory import SHARED_MODE, StateFolder
from rota.config.agent import SUBMITTER, AgentSettings
from rota.fs.permissions import TRAVERSABLE, make_folder
from rota.fs.removal import remove_tree
from rota.schemas.http.doctor import Finding, Severity, worst
from rota.schemas.spec.inventory import Inventory


class Checked(Struct):
    """What `rota agent --check` found. `inventory` is None if the agent could not start."""

    severity: Severity
    findings: list[Finding]
    inventory: Inventory | None


def check(settings: AgentSettings, image: str | None) -> Checked:
    try:
        with _temporary_folders(settings) as own:
            folder = StateFolder(own)
            with folder.locked():
                try:
                    return asyncio.run(_check(settings, own, folder, image))
                finally:
                    end_keeper(folder.path)
    except AgentError as error:
        failure = Finding.of_error("agent", "error", "agent", str(error), "Mend that, and check again.")
    except OSError as error:
        message = f"{error.filename or settings.state_folder} cannot be written: {error.strerror}."
        failure = Finding(
            "disk",
            "error",
            "folder",
            message,
            "Give this account the folder, or choose another --state-dir or --outputs.",
        )
    return Checked("error", [failure], None)


async def _check(
    settings: AgentSettings, own: AgentSettings, folder: StateFolder, image: str | None
) -> Checked:
    machine = Machine(own, folder)
    machine.sampler.sample("", 0)
    machine.check_health()
    machine.poll_docker(())
    found = list(host.findings(own, machine))
    async with Trials(own, folder, machine, "nobody" if settings.run_as == SUBMITTER else "check") as trials:
        found += [finding async for finding in runtimes.findings(own, machine, trials, image)]
    return Checked(worst(found), found, replace(machine.inventory(), outputs=str(settings.outputs_folder)))


@contextmanager
def _temporary_folders(settings: AgentSettings) -> Iterator[AgentSettings]:
    with ExitStack() as cleanup:

        def inside(parent: Path, mode: int) -> Path:
            for missing in [each for each in (parent, *parent.parents) if not os.path.lexists(each)][::-1]:
                make_folder(missing, TRAVERSABLE)
                cleanup.callback(_remove_if_empty, missing)
            made = Path(tempfile.mkdtemp(prefix=".check-", dir=parent))
            cleanup.callback(remove_tree, made)
            made.chmod(mode)
            return made

        outputs = settings.outputs and inside(
            settings.outputs, SHARED_MODE if settings.run_as else TRAVERSABLE
        )
        yield replace(settings, state_dir=inside(settings.state_folder, TRAVERSABLE), outputs=outputs)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
