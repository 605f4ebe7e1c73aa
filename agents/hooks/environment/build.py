"""Build the job's `environment` with uv, once for each content hash, and put it first on PATH.

```
environments/1000/              account 1000's. Only the agent can change what this folder lists
    cache/                      uv's downloads and interpreters
    1a2b3c4d5e6f7a8b/files/     what the installer read
    1a2b3c4d5e6f7a8b/venv/      built in place, since a venv cannot be moved
    1a2b3c4d5e6f7a8b.ready      made last. It names the user, and its mtime is the time of the last use
```
"""

import hashlib
import os
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from rota.agents.errors import StartError
from rota.agents.files.disk.layout import BUILT_FOR
from rota.agents.files.leases import environments_lease
from rota.agents.hooks.environment.shared_step import CommandFailed, SharedStep
from rota.agents.owner import Owner, acting_as
from rota.agents.runtimes.context import RankContext
from rota.agents.runtimes.process import DEFAULT_PATH
from rota.fs.permissions import TRAVERSABLE, make_folder
from rota.fs.removal import remove_tree
from rota.fs.tarball import MAX_CODE_BYTES, MAX_CODE_FILES
from rota.fs.unpacking import Limits, UnsafeArchive, unpack
from rota.schemas.base import codec
from rota.schemas.spec.experiment import EnvironmentFiles

MAX_KEPT = 32
"""How many environments each account keeps. One that is in use is never removed."""
_PIP_SETTINGS = ("INDEX_URL", "EXTRA_INDEX_URL", "FIND_LINKS")
"""Variables of pip's that uv knows only under its own prefix."""


class EnvironmentHook(SharedStep):
    """Builds the job's virtual environment unless it is cached, and activates it for the rank."""

    def needs_prestart(self, context: RankContext) -> bool:
        return context.start.launch.environment is not None

    def prestart(self, context: RankContext) -> None:
        start, owner = context.start, context.account.owner
        files = start.workspace.environments.get(start.launch.environment or "")
        if files is None:
            raise StartError(
                f"{start.launch.environment} was not shipped with the experiment; submit it again"
            )
        account = self.services.folder.path / "environments" / str(owner.uid if owner else os.geteuid())
        folder = account / _content_hash(context, files)
        record, venv = folder.with_suffix(".ready"), folder / "venv"

        def is_done() -> bool:
            with self._guard:  # so that `_retire` has either finished, or will see the environment in use
                context.rank_state.variables["VIRTUAL_ENV"] = str(venv)
                with suppress(OSError):
                    os.utime(record)
                # An upgrade of the node may have removed the interpreter that it links to.
                return record.exists() and (venv / "bin" / "python").exists()

        what = f"building the environment of {start.launch.environment}"
        with self.services.workspaces.leases.shared(environments_lease(account.name)):
            make_folder(account, TRAVERSABLE)
            build = partial(self._build, context, files, folder)
            self.once(context, record, what, is_done, build, content=f"{BUILT_FOR}{start.user}")
        given = start.workspace.process_env | start.launch.env | start.params | context.rank_state.variables
        search_path = given.get("PATH", DEFAULT_PATH).removeprefix(f"{venv}/bin:")
        context.rank_state.variables["PATH"] = f"{venv}/bin:{search_path}"

    def _build(self, context: RankContext, files: EnvironmentFiles, folder: Path) -> None:
        owner, workdir = context.account.owner, folder / "files" / files.folder
        self._remove_unused(folder.parent)
        remove_tree(folder)
        try:
            for each in (folder, folder.parent / "cache"):
                make_folder(each)
                os.utime(each)  # the cache's mtime is the time of its last use
                if owner:
                    os.chown(each, owner.uid, owner.gid)
            self._unpack(files, folder, owner)
            for command in _commands(context, folder / "files" / files.file, workdir, folder / "venv"):
                adjust = partial(_configure_uv, folder)
                self.run(context, command, str(workdir), adjust, lend_program=owner is not None)
        except BaseException:
            with suppress(OSError):
                remove_tree(folder)
            raise

    def _unpack(self, files: EnvironmentFiles, folder: Path, owner: Owner | None) -> None:
        with (
            self.services.workspaces.gateway.connection() as connection,
            tempfile.TemporaryFile(dir=folder.parent) as archive,
        ):
            connection.download(files.blob, archive)
            archive.seek(0)
            with acting_as(owner):
                (folder / "files" / files.folder).mkdir(parents=True)
                try:
                    unpack(archive, folder / "files", Limits(MAX_CODE_BYTES, MAX_CODE_FILES))
                except UnsafeArchive as error:
                    raise CommandFailed(f"its files were refused, because {error}") from None

    def _remove_unused(self, account: Path) -> None:
        """Remove the environments that were used longest ago, and what interrupted builds have left."""
        folders = [path for path in account.iterdir() if path.is_dir() and path.name != "cache"]
        last_used = {folder: _last_used(folder) for folder in folders}
        kept = sorted(folders, key=last_used.__getitem__)[-MAX_KEPT:]
        for folder in folders:
            if folder in kept and last_used[folder]:
                continue
            record = folder.with_suffix(".ready")
            if (lock := self.lock(record)).acquire(blocking=False):
                try:
                    with suppress(OSError):
                        if self._retire(folder, record):
                            remove_tree(folder)
                finally:
                    lock.release()

    def _retire(self, folder: Path, record: Path) -> bool:
        """Delete the environment's `.ready` file, so that no job starts to use it. False if a job is using it."""
        with self._guard:
            for rank_state in list(self.services.state_store.rank_states.values()):
                if rank_state.phase != "ended" and rank_state.variables.get("VIRTUAL_ENV") == str(
                    folder / "venv"
                ):
                    return False
            record.unlink(missing_ok=True)
            return True


def _content_hash(context: RankContext, files: EnvironmentFiles) -> str:
    """A hash of all that decides what gets installed. That includes `setup`, which may install more."""
    launch = context.start.launch
    settings = sorted(
        item
        for item in launch.env.items()
        if item[0].startswith(("UV_", "PIP_")) or item[0] in files.variables
    )
    secrets = [context.start.user, *sorted(launch.secrets)] if launch.secrets else []
    described = [files.blob, files.file, files.folder, settings, secrets, launch.setup]
    return hashlib.sha256(codec.encode(described)).hexdigest()[:16]


def _commands(context: RankContext, file: Path, workdir: Path, venv: Path) -> list[list[str]]:
    try:
        from uv import find_uv_bin

        uv = find_uv_bin()
    except (ImportError, FileNotFoundError):
        raise CommandFailed("the agent has no uv; install rota[agent] again on this node") from None
    is_offline = context.start.launch.env.get("PIP_NO_INDEX", "").lower() in ("1", "true", "yes", "on")
    no_index = ["--no-index"] if is_offline else []
    if file.name == "uv.lock":
        return [[uv, "sync", "--frozen"]]
    if file.name == "pyproject.toml":
        return [[uv, "sync", *no_index]]
    # With `-e .`, the project's `requires-python` chooses the interpreter.
    no_project = [] if (workdir / "pyproject.toml").exists() else ["--no-project"]
    return [
        [uv, "venv", "--quiet", *no_project, str(venv)],
        [uv, "pip", "install", *no_index, "--python", str(venv), "-r", f"./{os.path.relpath(file, workdir)}"],
    ]


def _configure_uv(folder: Path, env: dict[str, str]) -> None:
    """Set uv's variables in `env`. The job's own settings win, except for where the environment goes."""
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"):
        env.pop(name, None)
    for name in _PIP_SETTINGS:
        if value := env.get(f"PIP_{name}"):
            env.setdefault(f"UV_{name}", ",".join(value.split()) if name == "FIND_LINKS" else value)
    env.setdefault("UV_CACHE_DIR", str(folder.parent / "cache" / "packages"))
    env.setdefault("UV_PYTHON_INSTALL_DIR", str(folder.parent / "cache" / "python"))
    env.setdefault("UV_SYSTEM_CERTS", "1")  # as pip does, so that a site's own index is trusted
    env["UV_PROJECT_ENVIRONMENT"] = str(folder / "venv")
    env["PATH"] += f":{sys.base_prefix}/bin"  # for a node whose only Python is the agent's


def _last_used(folder: Path) -> float:
    try:
        return folder.with_suffix(".ready").stat().st_mtime
    except OSError:
        return 0.0
