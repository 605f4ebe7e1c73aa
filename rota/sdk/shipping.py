"""From a checked draft to the body of a submission, with its code uploaded."""

import hashlib

from rota.schemas import codec
from rota.schemas.loader.document import MAX_BYTES
from rota.schemas.loader.files import Draft
from rota.schemas.units import format_size
from rota.sdk.errors import Refused
from rota.sdk.transport import Transport


def request_body(http: Transport, draft: Draft) -> bytes:
    document = draft.document
    if draft.code is not None:
        from rota.schemas.tarball import PackingError, pack_code

        try:
            packed = pack_code(draft.code, draft.ignore_files)
        except PackingError as error:
            raise Refused(str(error)) from None
        document = document | {"submission": document["submission"] | {"code": upload(http, packed.data)}}
    body = codec.encode(document)
    if len(body) > MAX_BYTES:
        raise Refused(
            f"The experiment comes to {format_size(len(body))}, past the limit of 32 MiB; split it into several.",
            413,
        )
    return body


def upload(http: Transport, data: bytes) -> str:
    """The digest of a blob, which is sent only if the gateway lacks it."""
    digest = hashlib.sha256(data).hexdigest()
    try:
        http.send("HEAD", f"/v1/blobs/{digest}")
    except Refused:  # an answer to HEAD has no body, so any refusal but "not found" is explained by the PUT
        http.send("PUT", f"/v1/blobs/{digest}", data)
    return digest
