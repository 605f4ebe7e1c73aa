"""Which versions of a project's synced files a node may fetch. Others can publish while it pulls one."""

import asyncio
from collections import OrderedDict, deque
from functools import cache, lru_cache

from rota.api.gateway import Gateway
from rota.schemas.base import codec
from rota.schemas.http.manifest import MAX_MANIFEST_BYTES, Manifest
from rota.schemas.journal.facts import Fact, FoldersPublished

RECENT_MANIFESTS = 32
"""How many of a project's manifests are remembered: the latest, and for each node the latest that it fetched."""
CACHED_MANIFESTS = 32
MAX_PULLS = 10_000


class SyncVersions:
    """Remembers projects' recent manifests, and those that each node has fetched, however old they are by now."""

    def __init__(self, gateway: Gateway) -> None:
        self._blobs = gateway.blobs
        self._published = {
            project: deque([manifest], RECENT_MANIFESTS)
            for project, manifest in gateway.state.manifests.items()
        }
        self._fetched: OrderedDict[tuple[str, str], deque[str]] = OrderedDict()
        """By token and project, newest first."""
        self._files_of = lru_cache(CACHED_MANIFESTS)(self._read_files)
        gateway.follower.listeners.append(self._remember)

    async def includes(self, token_id: str, project: str, digest: str) -> bool:
        """Whether a blob is one of those manifests, or a file that one lists."""
        key = (token_id, project)
        manifests = dict.fromkeys([*self._fetched.get(key, ()), *self._published.get(project, ())])
        if digest in manifests:
            fetched = self._fetched[key] = self._fetched.pop(key, deque(maxlen=RECENT_MANIFESTS))
            if digest in fetched:
                fetched.remove(digest)
            fetched.appendleft(digest)
            if len(self._fetched) > MAX_PULLS:
                self._fetched.popitem(last=False)
            return True
        return await asyncio.to_thread(self._lists, list(manifests), digest)

    def _lists(self, manifests: list[str], digest: str) -> bool:
        for manifest in manifests:
            try:
                if digest in self._files_of(manifest):
                    return True
            except (FileNotFoundError, codec.Malformed):  # `rota gc` has deleted it
                continue
        return False

    def _read_files(self, manifest: str) -> frozenset[str]:
        with self._blobs.open(manifest) as blob:
            files = codec.decode(blob.read(MAX_MANIFEST_BYTES), Manifest).files
        return frozenset(version.digest for version in files.values())

    def _remember(self, batch: list[Fact]) -> None:
        for fact in batch:
            if type(fact) is FoldersPublished:
                self._published.setdefault(fact.project, deque(maxlen=RECENT_MANIFESTS)).appendleft(
                    fact.manifest
                )


@cache
def of(gateway: Gateway) -> SyncVersions:
    return SyncVersions(gateway)
