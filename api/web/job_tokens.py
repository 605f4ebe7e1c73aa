"""Signing in with the token of a job, which acts as its owner within its project until the attempt ends."""

import time

from rota.api import auth
from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.problems import Problem
from rota.schemas.base.job_tokens import TokenHolder
from rota.schemas.spec.policy import Actor, Token

REPORT_TIMEOUT_SECONDS = 5.0
"""How long a request waits for the journal to record its token. A job starts before its node's report is there."""


async def find(gateway: Gateway, holder: TokenHolder, hashed: str) -> Token:
    """Raises 401 for a token that is dead or forged, and 503 for one that may yet be recorded."""
    give_up_at = time.monotonic() + REPORT_TIMEOUT_SECONDS
    if not _recorded_hash(gateway, holder):
        await gateway.follower.sync()
    with gateway.changes.watch(notify.ANY_FACT) as changed:
        while (recorded := _recorded_hash(gateway, holder)) is None:
            with gateway.follower.without_batching():
                if not await notify.changed(changed, max(0.0, give_up_at - time.monotonic())):
                    raise Problem(503, f"The start of {holder.job} is not in the journal yet; try again.")
    if recorded != hashed:
        raise Problem(401, "This is the token of a job's attempt that is not running.", auth.CHALLENGE)
    experiment = gateway.state.experiments[gateway.state.attempts[holder.job].experiment]
    if experiment.user in gateway.state.removed_users:
        raise Problem(401, f"This job's owner, {experiment.user}, was removed.", auth.CHALLENGE)
    actor = Actor(experiment.user, "member", (experiment.spec.project,))
    return Token(auth.job_token_id(holder.job, holder.attempt), hashed, actor)


def _recorded_hash(gateway: Gateway, holder: TokenHolder) -> str | None:
    """The hash of the rank's token. None if its start has not been reported, and empty if it has no valid token."""
    attempt = gateway.state.attempts.get(holder.job)
    if attempt is None and _is_prefetched(gateway, holder):
        return None
    if attempt is None or attempt.number != holder.attempt or not 0 <= holder.rank < len(attempt.ranks):
        return ""
    rank = attempt.ranks[holder.rank]
    is_expected = gateway.state.group_of(attempt).spec.launch.token and not (rank.started or rank.ended)
    return None if is_expected else rank.token or ""


def _is_prefetched(gateway: Gateway, holder: TokenHolder) -> bool:
    """Whether the attempt is in a node's prefetch queue, where it starts before the journal has its placement."""
    prefetched = (each for node in gateway.state.nodes.values() for each in node.prefetched_jobs())
    return any((each.job, each.attempt) == (holder.job, holder.attempt) for each in prefetched)
