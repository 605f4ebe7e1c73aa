"""Commands that reach into running jobs: entering a rank through a tunnel, and sending a signal."""

import shlex
from itertools import islice

from rota.projections.live.experiment import Attempt, group_counts
from rota.projections.live.state import State
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.target import Target, for_owner
from rota.schemas.base.ids import JOB_OUTCOMES
from rota.schemas.base.units import plural
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Outcome
from rota.schemas.messages import commands
from rota.schemas.messages.commands import Command
from rota.schemas.spec.experiment import Launch

_NAMES_SHOWN = 5


@for_owner
def enter(state: State, command: Command, action: commands.Enter, target: Target, now: float) -> Decision:
    attempt = _attempt_to_enter(state, target, action)
    if isinstance(attempt, Outcome):
        return attempt
    launch, ranks = state.group_of(attempt).spec.launch, _ranks(state, attempt, action.rank)
    if isinstance(ranks, Outcome):
        return ranks
    port = _port(attempt.job, launch, action.port) if action.kind == "forward" else None
    if isinstance(port, Outcome):
        return port
    if action.kind == "attach" and not launch.is_interactive:
        job = attempt.job
        fix = f"`rota logs {job} -f` follows it, and `rota exec {job}` opens a shell in it"
        return Outcome(
            "conflict", f"{job} was started without -i or -t, so it has nothing to attach to: {fix}."
        )
    for number in ranks:
        about = (now, attempt.experiment, attempt.job, attempt.number, number, attempt.ranks[number].node)
        resumed = action.attempt is not None
        yield facts.RankEntered(
            *about, command.actor.user, action.kind, action.tunnel, action.command, port, resumed
        )
    what = action.command if isinstance(action.command, str) else shlex.join(action.command)
    message = f"Entered {attempt.job}" + (f" to run {what[:100]}." if what else ".")
    return Outcome("done", message, attempt.experiment, len(ranks))


@for_owner
def send_signal(
    state: State, command: Command, action: commands.SendSignal, target: Target, now: float
) -> Decision:
    running = [
        each for each in target.attempts(state) if each.started_at is not None and each.state != "paused"
    ]
    if not running:
        return _not_running(state, target)
    for attempt in running:
        if isinstance(refusal := _ranks(state, attempt, action.rank), Outcome):
            return refusal
    for attempt in running:
        about = (now, attempt.experiment, attempt.job, attempt.number)
        yield facts.AttemptSignalled(
            *about, command.actor.user, action.signal, action.rank, action.all_processes
        )
    what = running[0].job if len(running) == 1 else f"{plural(len(running), 'running job')} of {target.ref}"
    return Outcome("done", f"Sent {action.signal} to {what}.", target.experiment.id, len(running))


def _attempt_to_enter(state: State, target: Target, action: commands.Enter) -> Attempt | Outcome:
    """The one running attempt that the reference names. A lost connection may also resume in a paused one."""
    if action.attempt is not None:
        same = next((each for each in target.attempts(state) if each.number == action.attempt), None)
        return same or Outcome("conflict", f"Attempt {action.attempt} of {target.ref} has ended.")
    running = list(
        islice((each for each in target.attempts(state) if each.state == "running"), _NAMES_SHOWN + 1)
    )
    if len(running) > 1:
        names = ", ".join(each.job for each in running[:_NAMES_SHOWN]) + " and more" * (
            len(running) > _NAMES_SHOWN
        )
        return Outcome("invalid", f"Several jobs of {target.ref} are running: name one of {names}.")
    return running[0] if running else _not_running(state, target)


def _not_running(state: State, target: Target) -> Outcome:
    ref = target.ref
    if ref.cell is None:
        states = {name for group in target.groups for name in group_counts(group, state.attempts)}
    else:
        states = {target.state_of_job(state)}
    if states <= set(JOB_OUTCOMES):
        outcome = f" ({states.pop()})" if len(states) == 1 else ""
        return Outcome("conflict", f"{ref} has ended{outcome}: `rota logs {ref}` has its output.")
    if "paused" in states:
        return Outcome("conflict", f"{ref} is paused: `rota unpause {ref}` resumes it.")
    if "starting" in states:
        return Outcome("conflict", f"{ref} is still starting: try again when it runs.")
    if "stopping" in states:
        return Outcome("conflict", f"{ref} is stopping.")
    waits = "is queued" if "queued" in states else "is blocked by its dependencies"
    return Outcome("conflict", f"{ref} {waits}: `rota why {ref}` says what it waits for.")


def _ranks(state: State, attempt: Attempt, wanted: int | None) -> list[int] | Outcome:
    """The rank `wanted`, or else all that still run. Refuses a node whose agent could not decode the order."""
    job, count = attempt.job, len(attempt.ranks)
    if wanted is not None and wanted >= count:
        known = "it has only rank 0" if count == 1 else f"its ranks are 0 to {count - 1}"
        return Outcome("not_found", f"{job} has no rank {wanted}: {known}.")
    if wanted is not None and attempt.ranks[wanted].ended:
        return Outcome("conflict", f"Rank {wanted} of {job} has ended: choose another with --rank.")
    numbers = [
        number for number, rank in enumerate(attempt.ranks) if wanted in (None, number) and not rank.ended
    ]
    for node in (state.nodes[attempt.ranks[number].node] for number in numbers):
        if not node.inventory.streams_files:
            cause = f"{job} is on {node.name}, whose agent is too old for this"
            return Outcome("conflict", f"{cause}: upgrade and restart it, which leaves its jobs running.")
    return numbers


def _port(job: str, launch: Launch, wanted: str | None) -> str | Outcome:
    if not launch.ports:
        return Outcome(
            "invalid", f"{job} declares no port: submit it with `--port NAME`, or the key `ports`."
        )
    matches = [name for name in launch.ports if wanted is None or name.upper() == wanted.upper()]
    if len(matches) == 1:
        return matches[0]
    cause = f"{job} has several ports" if matches else f"{job} has no port {wanted}"
    return Outcome("invalid", f"{cause}: name one of {', '.join(launch.ports)}.")
