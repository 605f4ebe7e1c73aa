"""The work around a rank's tasks. `prepare`, `finish` and `release` block; a plain job needs none of them."""

import logging
import os
from pathlib import Path

from rota.agents.errors import StartError
from rota.agents.runtimes.contract import Runtime
from rota.agents.runtimes.image import container_user
from rota.agents.services import Services
from rota.agents.site import Site
from rota.agents.workspace import FilesError
from rota.schemas.experiment import Launch

log = logging.getLogger(__name__)

TAIL_BYTES = 1 << 20
"""For a rank, shared among its tasks."""


def log_limits(services: Services, launch: Launch) -> tuple[int, int]:
    """How much of a task's head and tail to keep."""
    return services.log_cap_bytes, max(1024, TAIL_BYTES // launch.task_count)


def needs_preparing(services: Services, runtime: Runtime, site: Site) -> bool:
    workspace = site.start.workspace
    return bool(workspace.code or workspace.sync or services.settings.run_as) or runtime.is_slow(site)


def prepare(services: Services, runtime: Runtime, site: Site) -> None:
    owner = container_user(site) if site.start.shape.runtime == "image" else site.account.owner
    try:
        if site.start.workspace.code or site.start.workspace.sync:
            prepared = services.workspaces.prepare(site.start, owner)
            site.course.folder = str(prepared.folder)
            site.mounts = [str(mount) for mount in prepared.mounts]
        if owner:  # who may not create files in that folder
            Path(site.metrics_file).touch(0o600)
            os.chown(site.metrics_file, owner.uid, owner.gid)
        if runtime.is_slow(site):
            runtime.prepare(site)
    except OSError as error:
        raise StartError(f"cannot prepare {error.filename or 'the job'}: {error.strerror or error}") from None


def needs_finishing(runtime: Runtime, site: Site) -> bool:
    return runtime.is_slow(site) or (site.start.workspace.sync is not None and _has_succeeded(site))


def finish(services: Services, runtime: Runtime, site: Site) -> str | None:
    """Gives the cause if a success cannot stand, because later jobs would not see its files."""
    failure = release(runtime, site)
    if not _has_succeeded(site):
        return None
    try:
        services.workspaces.publish(site.start, site.account.owner)
    except (FilesError, StartError, OSError) as error:
        return f"the job ran, but its synced folders were not published: {error}"
    return failure


def release(runtime: Runtime, site: Site) -> str | None:
    try:
        if runtime.is_slow(site):
            runtime.release(site)
    except StartError as error:
        return f"the job ran, but {error}"
    except Exception:  # a later look at Docker removes what is left
        log.exception("Clearing up after %s failed", site.start.job)
    return None


def _has_succeeded(site: Site) -> bool:
    return (site.course.reason, site.course.exit_code) == ("exit", 0)
