"""Ends attempts that hold resources without running, which would otherwise escape `max_time_limit`.

A time limit counts neither staging, in which a job's `setup` runs, nor pauses.
"""

from collections.abc import Iterator

from rota.projections.live.experiment import Ending
from rota.projections.live.state import State
from rota.scheduler.lifecycle import attempts
from rota.scheduler.policy import locks
from rota.scheduler.policy.limits import limits
from rota.schemas.base.units import format_duration
from rota.schemas.journal.facts import Fact

CHECK_SECONDS = 30.0
MIN_ALLOWANCE_SECONDS = 3600.0
"""Under a `max_time_limit` shorter than this, a job still has this long to fetch its inputs and build."""


def stop_overstays(state: State, now: float) -> Iterator[Fact]:
    """Cancel each attempt that has staged and been paused for longer than `max_time_limit`, in all."""
    if not any(policy.max_time_limit for policy in state.policies.values()):
        return
    for attempt in [each for each in state.attempts.values() if each.state in ("starting", "paused")]:
        experiment, group = state.experiments[attempt.experiment], state.group_of(attempt)
        limit = limits(state, experiment.user, experiment.spec.project).max_time_limit
        if limit is None or locks.locked(group, "pause", [(attempt.index, attempt.index + 1)]):
            continue
        idle = now - attempt.placed_at - attempt.run_seconds(now) - attempt.excused_seconds
        if idle > (allowance := max(limit, MIN_ALLOWANCE_SECONDS)):
            message = (
                f"it held its resources for over {format_duration(allowance)} while paused or starting, "
                "which the policy's max_time_limit does not allow"
            )
            yield from attempts.stop(state, attempt, Ending("cancelled", None, message), now)
