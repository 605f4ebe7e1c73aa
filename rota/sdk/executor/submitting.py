"""Turn pickled calls into one grid: its attachments, its shipped code and its command."""

import io
import pickle
import shlex
import sys
import zipfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import cloudpickle

from rota.fs.tarball import PackingError
from rota.sdk.client import Client
from rota.sdk.errors import Refused
from rota.sdk.executor import own_modules, runner
from rota.sdk.executor.futures import Chunk
from rota.sdk.submission import Submission
from rota.sdk.uploads import attach, reattach, upload
from rota.specfile import Invalid
from rota.specfile.files import Draft, load_mapping
from rota.specfile.keys import EXPERIMENT_KEYS

GROUP = "call"
PACK_BYTES = 1 << 20
"""The calls of several jobs share one attachment up to this size, so that a large map needs few uploads."""
_RUNNER_VARIABLE = "ROTA_CALL_RUNNER"
_RESERVED = "command tasks shell grid count search needs stdin tty jobs defaults max_failures"


class Submitter:
    """Submits grids of calls with one executor's keys. What they share is uploaded once."""

    def __init__(self, keys: dict[str, object]) -> None:
        """Raises `Refused` for invalid keys."""
        if reserved := keys.keys() & _RESERVED.split():
            raise Refused(f"An executor cannot take `{min(reserved)}`: its jobs are the calls; leave it out.")
        self._folder = Path.cwd()
        self._top = {key: value for key, value in keys.items() if key in EXPERIMENT_KEYS}
        self._job = {"persist": True} | {
            key: value for key, value in keys.items() if key not in EXPERIMENT_KEYS
        }
        self._runner: str | None = None
        self._modules: tuple[object, bytes] | None = None
        self._draft("call", 1)

    def submit(self, client: Client, chunks: Sequence[Chunk]) -> Submission:
        draft = self._draft(chunks[0].name, len(chunks))
        submission = draft.document["submission"]
        if draft.code is None:
            submission.pop("folder", None)
            submission.pop("folder_optional", None)
            submission["code"] = self._ship_modules(client)
        paths = own_modules.import_paths_within(draft.code) if draft.code else ["."]
        self._runner = reattach(client.http, _runner_zip(), self._runner)
        attached = {
            _RUNNER_VARIABLE: [[self._runner, len(chunks)]],
            runner.CALLS_VARIABLE: [
                [
                    attach(client.http, pickle.dumps((sys.version_info[:2], paths, pack), protocol=4)),
                    len(pack),
                ]
                for pack in _packs(chunks)
            ],
        }
        submission["attachments"] = {GROUP: attached}
        return client.submit_draft(draft)

    def _draft(self, name: str, jobs: int) -> Draft:
        has_own_python = any(self._job.get(key) for key in ("environment", "image", "container"))
        own = [sys.executable] if sys.platform == "linux" else []
        callers = [] if has_own_python else [*own, f"python3.{sys.version_info.minor}"]
        command = (
            f"for python in {shlex.join([*callers, 'python3', 'python'])}; do "
            f'command -v "$python" >/dev/null && exec "$python" "${_RUNNER_VARIABLE}"; done; '
            "echo 'There is no Python here.' >&2; exit 127"
        )
        job = self._job | {"command": command, "count": jobs}
        try:
            return load_mapping({"name": name, **self._top, "jobs": {GROUP: job}}, self._folder)
        except Invalid as error:
            error.path = error.path[2:] if error.path[:1] == ("jobs",) else error.path
            raise Refused(str(error)) from None

    def _ship_modules(self, client: Client) -> str:
        modules = own_modules.find()
        signature = own_modules.signature(modules)
        if self._modules is None or self._modules[0] != signature:
            try:
                self._modules = signature, own_modules.pack(modules)
            except PackingError as error:
                raise Refused(f"The caller's modules cannot be shipped. {error}") from None
        return upload(client.http, self._modules[1])  # asked each time, since it may have been collected


def _packs(chunks: Sequence[Chunk]) -> Iterator[dict[int, tuple[bytes, bytes]]]:
    """The chunks by job index, in runs that fill an attachment. Pickle stores a function that they share once."""
    pack: dict[int, tuple[bytes, bytes]] = {}
    size, function = 0, b""
    for index, chunk in enumerate(chunks):
        added = len(chunk.arguments) + (0 if chunk.function is function else len(chunk.function))
        if pack and size + added > PACK_BYTES + 2 * min(len(function), len(chunk.function), 1 << 28):
            yield pack
            pack, size, added = {}, 0, len(chunk.arguments) + len(chunk.function)
        pack[index], size, function = (chunk.function, chunk.arguments), size + added, chunk.function
    yield pack


@cache
def _runner_zip() -> bytes:
    """The runner with the caller's cloudpickle, which must be the same version at both ends."""
    files = {f"cloudpickle/{path.name}": path for path in Path(cloudpickle.__file__).parent.glob("*.py")}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, path in sorted((files | {"__main__.py": Path(runner.__file__)}).items()):
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes())
    return buffer.getvalue()
