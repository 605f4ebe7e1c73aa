"""Commands that let nodes into the cluster, and shut them out."""

import math
from collections.abc import Iterator

from rota.projections.live.state import State
from rota.scheduler.commands.admin import no_such_node
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.registry import for_admins, for_anyone
from rota.scheduler.lifecycle import attempts, declines
from rota.schemas.base.units import plural
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.messages import commands
from rota.schemas.messages.commands import Command

MAX_JOIN_TOKENS = 10_000
MAX_CREDENTIALS = 20_000
MAX_NAMED_NODES = 20

NEW_JOIN_TOKEN = "start its agent with --join and a new token from `rota join-token`"


@for_admins
def create_join_token(
    state: State, command: Command, action: commands.CreateJoinToken, now: float
) -> Decision:
    tokens = state.credentials.join_tokens
    if action.id in tokens:
        return Outcome("conflict", "That join token's id is taken: create another.")
    if len(tokens) >= MAX_JOIN_TOKENS and all(token.expires_at >= now for token in tokens.values()):
        return Outcome(
            "conflict",
            f"There are {MAX_JOIN_TOKENS:,} join tokens, the limit: `rota join-token revoke` some.",
        )
    expires_at = float(math.ceil(now + action.lifetime))
    yield facts.JoinTokenCreated(
        now, command.actor.user, action.id, action.hash, expires_at, action.single_use
    )
    return Outcome("done", f"Created join token {action.id}.", changed=1)


@for_admins
def revoke_join_token(
    state: State, command: Command, action: commands.RevokeJoinToken, now: float
) -> Decision:
    if action.id not in state.credentials.join_tokens:
        return Outcome(
            "not_found", f"There is no join token {action.id}: `rota join-token list` gives the ids."
        )
    yield facts.JoinTokenRevoked(now, command.actor.user, action.id)
    return Outcome("done", f"Revoked join token {action.id}. Nodes that joined with it stay.", changed=1)


@for_anyone
def issue_credential(
    state: State, command: Command, action: commands.IssueCredential, now: float
) -> Decision:
    name, credentials = action.node, state.credentials
    if has_credential(state, action):
        return Outcome("done", f"{name} has that credential already.")
    if refusal := refusal_to_issue(state, action, now):
        return refusal
    join_token = credentials.of(name)[0].join_token if _returns(state, action) else action.join_token
    if name in credentials.standing:
        yield facts.CredentialEnded(now, name, "replaced")
    yield facts.CredentialIssued(now, name, action.id, action.token_hash, action.key, join_token)
    return Outcome("done", f"{name} has a credential of its own.", changed=1, nodes=[name])


@for_admins
def remove_node(state: State, command: Command, action: commands.RemoveNode, now: float) -> Decision:
    name, actor = action.node, command.actor.user
    if (node := state.nodes.get(name)) is None:
        return no_such_node(state, name)
    if node.state in ("ready", "draining"):
        fix = f"`rota drain {name}` and stop its agent first, or shut it out with --revoke"
        return Outcome("conflict", f"{name} is {node.state}: {fix}.")
    yield from _remove(state, name, actor, f"{actor} removed the node {name}", now)
    return Outcome(
        "done", f"Removed {name}. If its agent is still running, it joins again.", changed=1, nodes=[name]
    )


@for_admins
def revoke_node(state: State, command: Command, action: commands.RevokeNode, now: float) -> Decision:
    name, actor, credentials = action.node, command.actor.user, state.credentials
    if name in credentials.revoked:
        return Outcome("done", f"{name} is revoked already.")
    if name not in state.nodes and not credentials.of(name):
        return no_such_node(state, name)
    said = [f"Revoked {name}."]
    if node := state.nodes.get(name):
        if node.ranks:
            said.append(f"{plural(len(node.ranks), 'job')} lost that node.")
        yield from _remove(state, name, actor, f"{actor} revoked the node {name}", now)
    if name in credentials.standing:
        yield facts.CredentialEnded(now, name, "revoked")
    yield facts.NodeRevoked(now, name, actor)
    for credential in credentials.of(name):
        if credential.join_token in credentials.join_tokens:
            yield facts.JoinTokenRevoked(now, actor, credential.join_token)
            said.append(f"The join token that it used, {credential.join_token}, is revoked too.")
    # Any node may know the shared credential, since a join token gives it to an agent that asks as an old one.
    if sharing := credentials.sharing(state.nodes):
        if credentials.shared == "open":
            yield facts.SharedCredentialClosed(now, actor)
        said.append(
            f"It may know the shared credential, which admits no new node now but is used by {_named(sharing)}: "
            "upgrade those agents, and run `rota nodes retire-shared`."
        )
    elif credentials.shared != "retired":
        yield facts.SharedCredentialRetired(now, actor)
        said.append("The shared credential, which no node uses, is retired.")
    return Outcome("done", " ".join(said), changed=1, nodes=[name])


@for_admins
def retire_shared_credential(
    state: State, command: Command, action: commands.RetireSharedCredential, now: float
) -> Decision:
    if state.credentials.shared == "retired":
        return Outcome("done", "The shared credential is retired already.")
    if sharing := state.credentials.sharing(state.nodes):
        fix = "upgrade and restart each one's agent, which leaves its jobs running, or remove the node"
        return Outcome("conflict", f"The shared credential is still used by {_named(sharing)}: {fix}.")
    yield facts.SharedCredentialRetired(now, command.actor.user)
    return Outcome("done", "Retired the shared credential.", changed=1)


def has_credential(state: State, action: commands.IssueCredential) -> bool:
    standing = state.credentials.standing.get(action.node)
    return standing is not None and (standing.token_hash, standing.key) == (action.token_hash, action.key)


def refusal_to_issue(state: State, action: commands.IssueCredential, now: float) -> Outcome | None:
    """`stale` means that the node is shut out, and `conflict` that the name may be free once its holder is silent."""
    credentials = state.credentials
    if (
        refusal := _shut_out(state, action)
        or _not_admitted(state, action, now)
        or _name_in_use(state, action)
    ):
        return refusal
    if action.token_hash in credentials.holders or action.token_hash in state.tokens:
        return Outcome("invalid", "That token is another's: a node makes a new one for each name.")
    if len(credentials.standing) >= MAX_CREDENTIALS and action.node not in credentials.standing:
        fix = "`rota nodes credentials` lists them, and `rota nodes remove NAME --revoke` ends one"
        return Outcome("invalid", f"{MAX_CREDENTIALS:,} nodes have credentials, which is the limit: {fix}.")
    return None


def _remove(state: State, name: str, actor: str, message: str, now: float) -> Iterator[Fact]:
    yield from attempts.lose_ranks(state, state.nodes[name], message, now)
    yield facts.NodeRemoved(now, name, actor)
    yield from declines.after_node_removed(state, now)


def _returns(state: State, action: commands.IssueCredential) -> bool:
    """Whether a temporary node that left shows the credential that it last had."""
    return any(
        (last.ending, last.token_hash, last.key) == ("left", action.token_hash, action.key)
        for last in state.credentials.of(action.node)[:1]
    )


def _shut_out(state: State, action: commands.IssueCredential) -> Outcome | None:
    name, credentials = action.node, state.credentials
    endings = {each.ending for each in credentials.of(name) if each.token_hash == action.token_hash}
    token = credentials.join_tokens.get(action.join_token or "")
    is_readmitted = token is not None and token.created_at > credentials.revoked.get(name, 0.0)
    if "revoked" in endings or (name in credentials.revoked and not is_readmitted):
        return Outcome("stale", f"An admin revoked the node {name}: to let it in again, {NEW_JOIN_TOKEN}.")
    if "replaced" in endings:
        return Outcome("stale", f"Another agent has joined as {name}: give this one another --name.")
    return None


def _not_admitted(state: State, action: commands.IssueCredential, now: float) -> Outcome | None:
    """Why what the node has shown does not let it join."""
    credentials = state.credentials
    if action.shown == "admin_token" or _returns(state, action):
        return None
    if action.shown == "join_token":
        token = credentials.join_tokens.get(action.join_token or "")
        why = token.refusal(now) if token else "was revoked"
        return (
            Outcome("forbidden", f"The join token {why}: make another with `rota join-token`.")
            if why
            else None
        )
    if action.shown == "nothing":
        return Outcome("forbidden", f"This cluster does not know {action.node}: {NEW_JOIN_TOKEN}.")
    node = state.nodes.get(action.node)
    is_itself = node is not None and node.incarnation == action.incarnation
    if credentials.shared == "open" or (credentials.shared == "closed" and is_itself):
        return None
    return Outcome("forbidden", f"The shared credential admits no new node: {NEW_JOIN_TOKEN}.")


def _name_in_use(state: State, action: commands.IssueCredential) -> Outcome | None:
    """A name is free once its node is removed. Until then only a secret that no node has can take it over."""
    name = action.node
    if (node := state.nodes.get(name)) is None:
        return None
    has_own = name in state.credentials.standing
    if not has_own and node.incarnation == action.incarnation:
        return None
    token = state.credentials.join_tokens.get(action.join_token or "")
    if has_own and action.shown != "admin_token" and (token is None or token.uses):
        return Outcome(
            "invalid",
            f"The name {name} is another node's: give this one another --name. If it is that machine "
            f"reinstalled, use a new join token, or have an admin first run `rota nodes remove {name}`.",
        )
    if node.contact == "heard":
        return Outcome(
            "conflict", f"Another agent is running as {name}: stop it, or give this one another --name."
        )
    return None


def _named(nodes: list[str]) -> str:
    more = f" and {len(nodes) - MAX_NAMED_NODES:,} more" if len(nodes) > MAX_NAMED_NODES else ""
    return ", ".join(nodes[:MAX_NAMED_NODES]) + more
