"""Uploading blobs and attachments to the gateway."""

import hashlib
from contextlib import suppress

from rota.schemas.http.attachments import Attached
from rota.sdk.errors import Refused
from rota.sdk.transport import Transport


def attach(http: Transport, data: bytes) -> str:
    """Upload a blob that only the caller's own jobs are given, and return its digest."""
    with http.open("POST", "/v1/attachments", data, {"Content-Type": "application/octet-stream"}) as response:
        return http.decode(response, Attached).blob


def reattach(http: Transport, data: bytes, digest: str | None) -> str:
    """Like `attach`, for data that was attached as `digest` before, and may have been collected since."""
    if digest is not None:
        with suppress(Refused):
            http.send("HEAD", f"/v1/blobs/{digest}")
            return digest
    return attach(http, data)


def upload(http: Transport, data: bytes) -> str:
    """Upload a blob unless the gateway already has it, and return its digest."""
    digest = hashlib.sha256(data).hexdigest()
    try:
        http.send("HEAD", f"/v1/blobs/{digest}")
    # A HEAD response has no body. If the cause was not 404, the PUT fails too and gives the reason.
    except Refused:
        http.send("PUT", f"/v1/blobs/{digest}", data)
    return digest
