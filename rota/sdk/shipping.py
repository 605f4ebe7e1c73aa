"""Upload a validated experiment's code and environment files, and build the body of its submit request."""

from pathlib import Path

from rota.fs.git_state import git_state
from rota.schemas.base import codec
from rota.schemas.base.units import format_size
from rota.sdk.errors import Refused
from rota.sdk.transport import Transport
from rota.sdk.uploads import upload
from rota.specfile.document import MAX_BYTES, Document
from rota.specfile.files import Draft


def request_body(http: Transport, draft: Draft, *, with_folders_commit: bool = False) -> bytes:
    """The git commit of shipped code is always recorded, and that of a folder that is not shipped on request.

    Jobs may write in such a folder, so a request that may be repeated with its idempotency key must leave it out.
    """
    document, folder = draft.document, draft.spec.workspace.folder if with_folders_commit else None
    source = draft.code or (Path(folder) if folder else None)
    keys: dict[str, Document] = {}
    if source and (state := git_state(source)):
        keys["tags"] = draft.spec.tags | state.tags()
    if draft.code is not None:
        keys |= _ship_code(http, draft, draft.code)
    if keys:
        document = document | {"submission": document["submission"] | keys}
    for blob in draft.environment_blobs:
        upload(http, blob)
    body = codec.encode(document)
    if len(body) > MAX_BYTES:
        raise Refused(
            f"The experiment comes to {format_size(len(body))}, past the limit of 32 MiB; split it into several.",
            413,
        )
    return body


def _ship_code(http: Transport, draft: Draft, folder: Path) -> dict[str, Document]:
    """Pack and upload the code folder, and return the submission's keys that describe it."""
    from rota.fs.tarball import PackingError, pack_code
    from rota.sdk.shipped_paths import ShippedPaths

    try:
        packed = pack_code(folder, draft.ignore_files)
    except PackingError as error:
        raise Refused(str(error)) from None
    paths = ShippedPaths(folder, packed.names, draft.spec.workspace.process_env)
    process_env = paths.process_env()
    keys: dict[str, Document] = {"code": upload(http, packed.data), "process_env": process_env}
    if places := paths.find(draft.spec, process_env):
        keys["shipped_paths"] = places
    return keys
