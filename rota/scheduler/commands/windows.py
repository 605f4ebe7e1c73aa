"""Checks a request for a maintenance window, and says what the window will mean for jobs."""

import math
from collections.abc import Iterator

from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.lifecycle.maintenance import limit_ends_at
from rota.schemas.base.bounds import MAX_SECONDS
from rota.schemas.base.units import format_duration, listed, plural
from rota.schemas.journal.facts import Outcome
from rota.schemas.messages.commands import ScheduleMaintenance
from rota.schemas.views import whole_timestamp

MAX_WINDOWS = 32
"""The most windows that one node may have."""
MAX_PAST_SECONDS = 60.0
"""A start that is at most this long ago means now, since the request took time and clocks differ."""
MIN_SECONDS = 1.0


def times(action: ScheduleMaintenance, now: float) -> tuple[float, float | None]:
    starts_at = max(now, round(action.starts_at or now, 6))
    return starts_at, None if action.duration is None else round(starts_at + action.duration, 6)


def refusal(nodes: list[Node], action: ScheduleMaintenance, now: float) -> Outcome | None:
    if action.starts_at is not None and action.starts_at < now - MAX_PAST_SECONDS:
        ago = format_duration(now - action.starts_at)
        return Outcome("invalid", f"That start was {ago} ago: give a later one, or none to start now.")
    starts_at, _ = times(action, now)
    if starts_at > now + MAX_SECONDS:
        return Outcome("invalid", "That start is over ten years away: check its year.")
    if action.duration is not None and action.duration < MIN_SECONDS:
        return Outcome("invalid", "A maintenance window lasts at least 1s: give a duration like 4h.")
    for node in nodes:
        if len(node.windows) >= MAX_WINDOWS and node.window_at(starts_at) is None:
            fix = f"`rota undrain {node.name}` cancels them"
            return Outcome(
                "conflict", f"{node.name} has its limit of {MAX_WINDOWS} maintenance windows: {fix}."
            )
    return None


def describe(state: State, nodes: list[Node], action: ScheduleMaintenance, now: float) -> str:
    """The answer to the admin. Call it before the window is added."""
    starts_at, ends_at = times(action, now)
    start = (
        f"{whole_timestamp(starts_at)} (in {format_duration(starts_at - now)})" if starts_at > now else "now"
    )
    end = "until `rota undrain`" if ends_at is None else f"for {format_duration(ends_at - starts_at)}"
    sentences = [f"Maintenance of {listed(node.name for node in nodes)} starts {start}, {end}."]
    if starts_at > now:
        sentences.append(
            "Until then, only jobs whose time_limit ends before it start there: jobs with no time_limit do not."
        )
    sentences += _effects_on_jobs(state, nodes, starts_at, action.evict, now)
    if drained := [node.name for node in nodes if node.drain and not node.drain.maintenance]:
        sentences.append(f"The earlier drain of {listed(drained)} outlasts the window, until `rota undrain`.")
    return " ".join(sentences)


def _effects_on_jobs(
    state: State, nodes: list[Node], starts_at: float, evict: bool, now: float
) -> Iterator[str]:
    running = {job: state.attempts[job] for node in nodes for job in node.ranks}
    late = {
        job: attempt
        for job, attempt in running.items()
        if attempt.stopping is None and (attempt.paused_at or limit_ends_at(state, attempt, now) > starts_at)
    }
    if not late:
        return
    jobs = f"{plural(len(late), 'job')} ({listed(late)})"
    if not evict:
        yield f"{jobs} may run into it, and would be left to finish: --evict requeues such jobs."
        return
    yield f"{jobs} will be requeued, unless finished by then." if starts_at > now else f"Requeuing {jobs}."
    launches = {job: state.group_of(attempt).spec.launch for job, attempt in late.items()}
    if interactive := [job for job, launch in launches.items() if launch.is_interactive]:
        yield f"Interactive jobs are cancelled instead: {listed(interactive)}."
    notices = {job: launch.warn_before or 0.0 for job, launch in launches.items() if launch.warn_signal}
    if (longest := max(notices.values(), default=-math.inf)) > starts_at - now:
        yield f"That leaves less than the longest warn_before, {format_duration(longest)}."
    if old := [
        node.name for node in nodes if not node.inventory.streams_files and notices.keys() & node.ranks
    ]:
        yield f"The agent of {listed(old)} is too old to send a warn_signal for this: upgrade and restart it."
