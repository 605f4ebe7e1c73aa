"""The effects of the facts in `rota.schemas.journal.facts.credentials`."""

from rota.projections.apply.table import effect
from rota.projections.live.credentials import Credential, JoinToken
from rota.projections.live.state import State
from rota.schemas.journal import facts

FORMER_SECONDS = 30 * 86_400.0
"""How long an ended credential is remembered. It is longer than Kafka keeps the logs that it signed."""
MOVE_OVER_SECONDS = 60.0
"""How long a running node's unsigned logs and readings still count, once it has been given a credential."""


@effect
def join_token_created(state: State, fact: facts.JoinTokenCreated) -> None:
    tokens = state.credentials.join_tokens
    for expired in [token.id for token in tokens.values() if token.expires_at < fact.at]:
        del tokens[expired]
    tokens[fact.id] = JoinToken(fact.id, fact.hash, fact.actor, fact.at, fact.expires_at, fact.single_use)


@effect
def join_token_revoked(state: State, fact: facts.JoinTokenRevoked) -> None:
    del state.credentials.join_tokens[fact.id]


@effect
def credential_issued(state: State, fact: facts.CredentialIssued) -> None:
    credentials = state.credentials
    shared_until = fact.at + MOVE_OVER_SECONDS if fact.node in state.nodes else fact.at
    ends = [shared_until, credentials.revoked.pop(fact.node, shared_until)]
    ends += [each.shared_until for each in credentials.of(fact.node)]
    credentials.standing[fact.node] = Credential(
        fact.node, fact.id, fact.token_hash, fact.key, fact.at, fact.join_token, min(ends)
    )
    credentials.holders[fact.token_hash] = fact.node
    if token := credentials.join_tokens.get(fact.join_token or ""):
        token.uses += 1


@effect
def credential_ended(state: State, fact: facts.CredentialEnded) -> None:
    credentials = state.credentials
    credential = credentials.standing.pop(fact.node)
    del credentials.holders[credential.token_hash]
    credential.ended_at, credential.ending = fact.at, fact.reason
    # The node goes to the end of `former`, which so stays in the order in which its entries are forgotten.
    kept = [each for each in credentials.former.pop(fact.node, []) if not _is_old(each, fact.at)]
    credentials.former[fact.node] = [*kept, credential]
    while _is_old(credentials.former[oldest := next(iter(credentials.former))][-1], fact.at):
        del credentials.former[oldest]


@effect
def node_revoked(state: State, fact: facts.NodeRevoked) -> None:
    state.credentials.revoked[fact.node] = fact.at
    for credential in state.credentials.of(fact.node):
        credential.ending = "revoked"


@effect
def shared_credential_closed(state: State, fact: facts.SharedCredentialClosed) -> None:
    state.credentials.shared = "closed"


@effect
def shared_credential_retired(state: State, fact: facts.SharedCredentialRetired) -> None:
    state.credentials.shared, state.credentials.shared_retired_at = "retired", fact.at


def _is_old(credential: Credential, now: float) -> bool:
    return credential.ended_at is not None and credential.ended_at < now - FORMER_SECONDS
