"""The effects of facts about the cluster as a whole."""

from rota.projections.apply.experiments import set_hold
from rota.projections.apply.schedules import pause_after_restore
from rota.projections.apply.table import effect
from rota.projections.live.state import REMEMBERED_COMMANDS, State
from rota.schemas.journal import facts
from rota.schemas.spec.policy import Policy

_SENT_FOR_USERS = ("suggest", "prune")
"""Actions that a gateway sends in a user's name, and that show no activity of theirs."""


@effect
def timeline_started(state: State, fact: facts.TimelineStarted) -> None:
    state.timeline = fact.timeline
    if fact.restored:
        pause_after_restore(state)
        for experiment in state.experiments.values():
            if experiment.outcome is None:
                set_hold(state, experiment, "it was restored from a backup, and may have run further since")


@effect
def command_done(state: State, fact: facts.CommandDone) -> None:
    state.commands[fact.command] = fact.at
    if fact.action not in _SENT_FOR_USERS:
        state.active_at[fact.actor] = fact.at
    if len(state.commands) > REMEMBERED_COMMANDS:
        _, state.forgotten_until = state.commands.popitem(last=False)


@effect
def input_rejected(state: State, fact: facts.InputRejected) -> None:
    if fact.job is not None:
        for number in state.nodes[fact.node].ranks.get(fact.job, ()):
            rank = state.attempts[fact.job].ranks[number]
            rank.started = rank.ordered
        if queue := state.nodes[fact.node].lines.get(fact.job):
            for prefetched in queue.prefetched_jobs:
                prefetched.started = True


@effect
def policy_set(state: State, fact: facts.PolicySet) -> None:
    # A new dict, so that a planner can tell by identity that what it derived is out of date.
    policies = state.policies | {fact.scope: fact.policy}
    state.policies = {scope: policy for scope, policy in policies.items() if policy != Policy()}
    names = tuple(sorted(state.cluster_resources))
    for node in state.nodes.values():
        if node.cluster_resources != names:
            node.cluster_resources, state.changed_nodes[node.name] = names, None


@effect
def token_created(state: State, fact: facts.TokenCreated) -> None:
    state.tokens[fact.token.hash] = fact.token
    state.removed_users.pop(fact.token.actor.user, None)


@effect
def token_revoked(state: State, fact: facts.TokenRevoked) -> None:
    for token in [token for token in state.tokens.values() if token.id == fact.id]:
        del state.tokens[token.hash]
        state.revoked[token.hash] = fact.at


@effect
def user_removed(state: State, fact: facts.UserRemoved) -> None:
    state.removed_users[fact.user] = fact.at


@effect
def folders_published(state: State, fact: facts.FoldersPublished) -> None:
    state.manifests[fact.project] = fact.manifest


@effect
def reservations_changed(state: State, fact: facts.ReservationsChanged) -> None:
    state.reservations = list(fact.reservations)
