"""From inputs to facts. These read the state and never change it: the caller applies each fact as it comes."""

from collections.abc import Iterable, Iterator
from typing import assert_never

from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.commands import admin, files, jobs, submit  # noqa: F401  (they register their handlers)
from rota.scheduler.commands.registry import HANDLERS
from rota.scheduler.lifecycle import after, attempts, prefetch
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.messages import reports
from rota.schemas.messages.commands import Command

KEEP_FINISHED_SECONDS = 600.0
KEEP_FINISHED_COUNT = 256
KEEP_FINISHED_AT_LEAST_SECONDS = 10.0
MAX_TIMERS_A_STEP = 2000


def command(state: State, command: Command, now: float) -> Iterator[Fact]:
    """A command's effects and then its outcome; or nothing, for one that has been decided."""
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
    else:
        outcome = yield from HANDLERS[type(command.action)].decide(state, command, command.action, now)
    yield done(command, outcome, now)


def done(command: Command, outcome: Outcome, now: float) -> facts.CommandDone:
    outcome.fingerprint = command.fingerprint
    action = str(command.action.__struct_config__.tag).partition(".")[0]
    return facts.CommandDone(now, command.id, command.actor.user, action, outcome)


def report(state: State, node: Node, report: reports.Report, now: float) -> Iterable[Fact]:
    if isinstance(report, reports.RankReport):
        return attempts.take_report(state, node, report, now)
    if isinstance(report, reports.PrefetchReturned):
        return prefetch.take_back(state, node, report, now)
    if isinstance(report, reports.OutputsStored):
        return attempts.take_stored(state, node, report, now)
    if isinstance(report, reports.InventoryChanged):
        changed = report.inventory != node.inventory
        return [facts.NodeChanged(now, node.name, report.inventory)] if changed else []
    if isinstance(report, reports.FileOperationDone):
        ended = facts.FileOperationDone(now, node.name, report.errand, report.blob, report.error)
        return [ended] if report.errand in node.errands else []
    assert_never(report)


def timers(state: State, now: float) -> Iterator[Fact]:
    """What needs no input: `after` is followed, delays end, and finished experiments leave the live state."""
    if state.changed_dependencies:
        yield from after.follow_changes(state, now)
    for _ in range(MAX_TIMERS_A_STEP):
        if state.timers and state.timers[0][0] <= now:
            yield attempts.end_first_delay(state, now)
        elif (stale := _stale_experiment(state, now)) is not None:
            yield facts.ExperimentArchived(now, stale)
        else:
            return


def _stale_experiment(state: State, now: float) -> int | None:
    if not state.finished:
        return None
    experiment, ended_at = next(iter(state.finished.items()))
    crowded = len(state.finished) > KEEP_FINISHED_COUNT
    keep = KEEP_FINISHED_AT_LEAST_SECONDS if crowded else KEEP_FINISHED_SECONDS
    return experiment if now - ended_at >= keep else None
