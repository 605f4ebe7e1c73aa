"""Each user's quota on uploads that no experiment names yet, and on archives of outputs that they have not fetched.

The count is that of the user's leases in the blob store, so all gateways share it, and it survives a restart.
"""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from rota.api.gateway import Gateway
from rota.api.problems import Problem
from rota.api.stores import leases
from rota.api.stores.leases import Lease
from rota.api.web.context import RequestContext
from rota.scheduler.policy.limits import limits
from rota.schemas.base.units import format_size

DEFAULT_MAX_UPLOADS = 20 << 30
MAX_UPLOADED_BLOBS = 50_000
MAX_UPLOADS_AT_ONCE = 64
MAX_UNFETCHED = 32
"""The most requests for archives of outputs that one user may leave unfetched."""
RECOUNT_SECONDS = 5.0
"""How long a gateway trusts its count, and so how late it may notice uploads through another gateway."""
RECOUNT_TO_REFUSE_SECONDS = 0.5

_UNTIL_WHEN = "They stop counting once submitted, or after a day; an admin can run `rota gc`"


@dataclass
class _Account:
    """One user's leases as this gateway last listed them, with its own changes since."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    leased: dict[str, Lease] = field(default_factory=dict)
    """By digest."""
    leased_bytes: int = 0
    counted_at: float = float("-inf")
    arriving: int = 0
    arriving_bytes: int = 0


_accounts: "WeakKeyDictionary[Gateway, dict[str, _Account]]" = WeakKeyDictionary()


def _account(gateway: Gateway, user: str) -> _Account:
    return _accounts.setdefault(gateway, {}).setdefault(user, _Account())


def max_uploads(gateway: Gateway, user: str) -> int:
    given = limits(gateway.state, user, "").max_uploads
    return DEFAULT_MAX_UPLOADS if given is None else given


async def _recount(gateway: Gateway, user: str, max_age_s: float) -> _Account:
    account = _account(gateway, user)
    async with account.lock:
        if time.monotonic() - account.counted_at >= max_age_s:
            found = await asyncio.to_thread(leases.listed, gateway.blobs, "user", user)
            account.leased = {lease.digest: lease for lease in found}
            account.leased_bytes = sum(lease.size for lease in account.leased.values())
            account.counted_at = time.monotonic()
    return account


class Upload:
    """One body that is arriving. A node's is not counted."""

    def __init__(self, context: RequestContext, digest: str | None) -> None:
        self._gateway, self._user = context.gateway, context.actor.user
        self._is_counted, self._digest = context.actor.role != "agent", digest
        self.reserved = 0

    async def reserve(self, size: int) -> None:
        """Raise Problem unless the user's quota has room for a body of this size."""
        if not self._is_counted or 0 < size <= self.reserved:
            return
        account = await _recount(self._gateway, self._user, RECOUNT_SECONDS)
        if self._refusal(account, size):
            account = await _recount(self._gateway, self._user, RECOUNT_TO_REFUSE_SECONDS)
        if refusal := self._refusal(account, size):
            raise Problem(413, refusal)
        account.arriving_bytes += size - self.reserved
        self.reserved = size

    def _refusal(self, account: _Account, size: int) -> str | None:
        again = account.leased.get(self._digest or "")
        held = account.leased_bytes - (again.size if again else 0) + account.arriving_bytes - self.reserved
        if held + size > (limit := max_uploads(self._gateway, self._user)):
            return (
                f"{self._user} has {format_size(held)} of uploads that no experiment names, and {format_size(size)} "
                f"more would pass the max_uploads of {format_size(limit)}. {_UNTIL_WHEN}, or raise the limit."
            )
        if len(account.leased) >= MAX_UPLOADED_BLOBS and not again:
            most = f"the limit of {MAX_UPLOADED_BLOBS:,} uploads"
            return f"{self._user} has {most} that no experiment names. {_UNTIL_WHEN}."
        return None


@asynccontextmanager
async def arriving(context: RequestContext, digest: str | None) -> AsyncIterator[Upload]:
    """Admit an upload before its body is read. Lease the blob within the block, so that it never goes uncounted."""
    account, upload = _account(context.gateway, context.actor.user), Upload(context, digest)
    if context.actor.role != "agent" and account.arriving >= MAX_UPLOADS_AT_ONCE:
        raise Problem(
            429,
            f"{context.actor.user} has the limit of {MAX_UPLOADS_AT_ONCE} uploads under way; let them finish.",
        )
    account.arriving += 1
    try:
        await upload.reserve(int(context.request.headers.get("content-length", "0")))
        yield upload
    finally:
        account.arriving -= 1
        account.arriving_bytes -= upload.reserved


async def lease(context: RequestContext, digest: str, size: int) -> None:
    """Lease a blob for the caller, who is about to name it."""
    gateway, user = context.gateway, context.actor.user
    if context.actor.role == "agent":
        await asyncio.to_thread(leases.take, gateway.blobs, "node", _node_of(context), digest, size)
        return
    taken = await asyncio.to_thread(leases.take, gateway.blobs, "user", user, digest, size)
    account = await _recount(gateway, user, RECOUNT_SECONDS)
    async with account.lock:
        earlier = account.leased.get(digest)
        account.leased[digest] = taken
        account.leased_bytes += size - (earlier.size if earlier else 0)
    if earlier and earlier.name != taken.name:
        await asyncio.to_thread(gateway.blobs.remove, [earlier.name])


def _node_of(context: RequestContext) -> str:
    """Empty for the token that nodes share."""
    return context.gateway.state.credentials.holders.get(context.token.hash, "")


async def leases_on(gateway: Gateway, user: str, digests: Collection[str]) -> list[Lease]:
    wanted = set(digests)
    found = await asyncio.to_thread(leases.listed, gateway.blobs, "user", user)
    return [lease for lease in found if lease.digest in wanted]


async def release(gateway: Gateway, ended: Iterable[Lease]) -> None:
    """Drop leases, and stop counting them."""
    ended = list(ended)
    await asyncio.to_thread(gateway.blobs.remove, [lease.name for lease in ended])
    for user in {lease.holder for lease in ended if lease.kind == "user"}:
        async with (account := _account(gateway, user)).lock:
            account.counted_at = float("-inf")


async def admit_archives(context: RequestContext, operation_id: str, sizes: dict[str, int]) -> None:
    """Count the archives of outputs that these nodes are about to upload for the caller, or raise Problem.

    The first request is admitted at any size, since the outputs of one job may well be larger than the quota.
    """
    gateway, user = context.gateway, context.actor.user
    async with _account(gateway, user).lock:
        earlier = await asyncio.to_thread(leases.listed, gateway.blobs, "get", user)
        others = [lease for lease in earlier if not lease.digest.startswith(_key(operation_id))]
        held, limit = sum(lease.size for lease in others), max_uploads(gateway, user)
        waiting = f"{user} has asked for outputs and not fetched them"
        fix = "fetch those, or wait an hour or two for them to be deleted"
        if len({lease.digest[:32] for lease in others}) >= MAX_UNFETCHED:
            raise Problem(429, f"{waiting} {MAX_UNFETCHED} times, which is the limit; {fix}.")
        if others and held + sum(sizes.values()) > limit:
            raise Problem(
                413,
                f"{waiting} ({format_size(held)}), and more would pass the max_uploads of {format_size(limit)}; {fix}.",
            )
        for node, size in sizes.items() if len(others) == len(earlier) else ():
            key = _key(operation_id) + _key(node)
            await asyncio.to_thread(leases.take, gateway.blobs, "get", user, key, size)


def archive_fetched(gateway: Gateway, user: str, operation_id: str, node: str) -> None:
    """Stop counting one node's archive. This blocks."""
    key = _key(operation_id) + _key(node)
    gateway.blobs.remove(
        lease.name for lease in leases.listed(gateway.blobs, "get", user) if lease.digest == key
    )


def _key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
