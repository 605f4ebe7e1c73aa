"""Passes each command, and each report of a node, to its handler.

Handlers yield facts and never change the state. The caller applies each fact before it asks for the next.
"""

from collections.abc import Iterable, Iterator
from typing import assert_never

from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.commands import (  # noqa: F401  (handlers)
    admin,
    credentials,
    files,
    idle_gpus,
    interactive,
    jobs,
    notifications,
    schedules,
    seals,
    searches,
    submit,
    users,
)
from rota.scheduler.commands.registry import HANDLERS
from rota.scheduler.lifecycle import attempts, departures, prefetch
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.messages import reports
from rota.schemas.messages.commands import Command
from rota.schemas.spec.inventory import Inventory


def command(state: State, command: Command, now: float) -> Iterator[Fact]:
    """Yield a command's effects and then its `CommandDone`. A command whose id was already decided yields nothing."""
    if command.id in state.commands:
        return
    if command.timeline != state.timeline:
        outcome = Outcome(
            "stale", "The cluster was restored since this was sent: look at its state, and send it again."
        )
    elif command.seen <= state.forgotten_until:
        outcome = Outcome(
            "stale", "This was sent too long ago to tell whether it was done: look, and send it again."
        )
    elif command.actor.role == "member" and command.actor.user in state.removed_users:
        # A job's token outlives its owner's, until the job has stopped.
        outcome = Outcome("forbidden", f"The user {command.actor.user} was removed: ask an admin.")
    else:
        outcome = yield from HANDLERS[type(command.action)].decide(state, command, command.action, now)
    yield done(command, outcome, now)


def done(command: Command, outcome: Outcome, now: float) -> facts.CommandDone:
    outcome.fingerprint = command.fingerprint
    action = str(command.action.__struct_config__.tag).partition(".")[0]
    return facts.CommandDone(now, command.id, command.actor.user, action, outcome)


def report(state: State, node: Node, report: reports.Report, now: float) -> Iterable[Fact]:
    if isinstance(report, reports.RankReport):
        return attempts.handle_rank_report(state, node, report, now)
    if isinstance(report, reports.PrefetchReturned):
        return prefetch.handle_returned(state, node, report, now)
    if isinstance(report, reports.OutputsStored):
        return attempts.handle_outputs_stored(state, node, report, now)
    if isinstance(report, reports.InventoryChanged):
        return _change_inventory(state, node, report.inventory, now)
    if isinstance(report, reports.FileOperationDone):
        ended = facts.FileOperationDone(now, node.name, report.errand, report.blob, report.error)
        return [ended] if report.errand in node.errands else []
    assert_never(report)


def _change_inventory(state: State, node: Node, inventory: Inventory, now: float) -> Iterator[Fact]:
    if inventory != node.inventory:
        yield facts.NodeChanged(now, node.name, inventory)
        yield from departures.follow_inventory(state, node, now)
