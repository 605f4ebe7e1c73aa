"""The methods of `Client` that measure and free disk space."""

from contextlib import closing

from rota.schemas.http.storage import Collected, CollectionRequest, DiskReport, Grouping, Pin, Retention
from rota.schemas.views import Changed
from rota.sdk.addresses import RefLike, ref_path
from rota.sdk.transport import Transport

COLLECTION_SECONDS = 3600.0
"""How long to wait for a collection, which lists the whole blob store."""


class StorageMethods:
    """A part of `Client`."""

    http: Transport

    def disk_usage(self, by: Grouping = "place") -> DiskReport:
        """Measure the disk space that the token may see, by `place`, `user`, `project` or `node`.

        Raises `Refused` for any other `by`.
        """
        return self.http.call("GET", "/v1/storage", DiskReport, by=by)

    def collect_garbage(self, *, dry_run: bool = False, older_than: float | None = None) -> Collected:
        """Expire the outputs that are due, and delete the blobs and nodes' caches that nothing needs.

        `older_than` spares the caches, old synced files and unnamed uploads of the last so many seconds. Raises
        `Refused` unless the token is an admin's (403).
        """
        with closing(Transport(self.http.login)) as http:
            http.answer_seconds = COLLECTION_SECONDS
            return http.call("POST", "/v1/storage/gc", Collected, CollectionRequest(dry_run, older_than))

    def keep(self, ref: RefLike) -> Changed:
        """Pin the outputs of an experiment, a grid or a job, so that they do not expire.

        Raises `Refused` unless the token is the owner's or an admin's (403), and if they have expired (410).
        """
        return self.http.call("POST", f"/v1/{ref_path(ref)}/keep", Changed)

    def unpin(self, ref: RefLike) -> Changed:
        """Undo `keep`, for these outputs and any part of them. Raises `Refused` as `keep` does."""
        return self.http.call("DELETE", f"/v1/{ref_path(ref)}/keep", Changed)

    def retention(self, ref: RefLike) -> Retention:
        """When outputs expire or expired, and what is pinned. Raises `Refused` if `ref` does not exist (404)."""
        return self.http.call("GET", f"/v1/{ref_path(ref)}/keep", Retention)

    def pins(self) -> list[Pin]:
        """The pinned outputs that the token may see. Raises only the errors that any request can."""
        return self.http.call("GET", "/v1/pins", list[Pin])
