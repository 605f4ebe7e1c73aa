"""The policy's limits on new work. Every command that makes jobs unfinished comes through here.

A submission that asks for too much is refused. Ended jobs that are to run again cannot be edited, so they are brought
within the present limits instead.
"""

from collections.abc import Generator, Iterable

from msgspec.structs import replace

from rota.projections.live.account import Account
from rota.projections.live.experiment import Experiment, Group
from rota.projections.live.state import State
from rota.scheduler.policy import membership
from rota.scheduler.policy.limits import Limits, limits
from rota.schemas.base.units import format_duration
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.spec.experiment import DEFAULT_GRACE_SECONDS, MAX_GROUPS, GroupSpec
from rota.schemas.spec.policy import Actor, user_scope

MAX_QUEUED_GROUPS = 3 * MAX_GROUPS
"""The most unfinished groups of one user. Unlike the jobs of a grid, each group takes memory while it waits."""


def refusal(state: State, actor: Actor, owner: str, project: str, jobs: int, groups: int) -> Outcome | None:
    """Refuse to add this many unfinished jobs and groups to an owner's work in a project."""
    allowed, account = limits(state, owner, project), state.accounts.get(user_scope(owner)) or Account()
    fix = "wait for some to end, or cancel some"
    if message := membership.refusal(state, actor, project):
        return Outcome("forbidden", message)
    if allowed.max_time_limit == 0:  # an earlier release accepted this value
        return Outcome("forbidden", "The policy's max_time_limit is 0, so no job may run: ask an admin.")
    if (total := account.unfinished_jobs + jobs) > (most := allowed.max_queued_jobs):
        cause = f"{owner} would have {total:,} unfinished jobs, above the max_queued_jobs of {most:,}"
        return Outcome("forbidden", f"{cause}: {fix}, or ask an admin.")
    if account.unfinished_groups + groups > MAX_QUEUED_GROUPS:
        cause = f"{owner} would have over {MAX_QUEUED_GROUPS:,} unfinished jobs, counting a grid as one"
        return Outcome("forbidden", f"{cause}: {fix}, or use grids.")
    return None


def priority_refusal(actor: Actor, allowed: Limits, priority: int) -> Outcome | None:
    if actor.role == "admin" or priority <= allowed.max_priority:
        return None
    return _too_high(f"Priority {priority} is above your max_priority of {allowed.max_priority}")


def admitted(actor: Actor, allowed: Limits, name: str, group: GroupSpec) -> GroupSpec | Outcome:
    """A submitted group with the policy's defaults, or the refusal of what it asks for.

    The default priority and grace are lowered to the policy's bounds, since the user did not ask for them.
    """
    launch, longest = group.launch, allowed.max_time_limit
    if not group.priority and allowed.max_priority < 0 and actor.role != "admin":
        group = replace(group, priority=allowed.max_priority)
    if refused := priority_refusal(actor, allowed, group.priority):
        return refused
    if longest is not None and (launch.time_limit or 0) > longest:
        return _too_high(
            f"The time_limit of {name} is above the max_time_limit of {format_duration(longest)}"
        )
    if launch.grace > allowed.max_grace:
        if launch.grace != DEFAULT_GRACE_SECONDS:
            return _too_high(
                f"The grace of {name} is above the max_grace of {format_duration(allowed.max_grace)}"
            )
        launch = replace(launch, grace=allowed.max_grace)
    if launch.time_limit is None and (default := _default_time_limit(allowed)):
        launch = replace(launch, time_limit=default)
    if not group.shape.memory_bytes and allowed.default_memory:
        group = replace(group, shape=replace(group.shape, memory_bytes=allowed.default_memory))
    return group if launch is group.launch else replace(group, launch=launch)


def readmit(
    state: State, actor: Actor, experiment: Experiment, groups: Iterable[Group], now: float
) -> Generator[Fact, None, str]:
    """Bring groups that are to run again within the policy. Returns a sentence on what was lowered, if anything."""
    allowed = limits(state, experiment.user, experiment.spec.project)
    longest, lowered = allowed.max_time_limit, dict[str, str]()
    for group in groups:
        launch, about = group.spec.launch, (now, experiment.id, group.name)
        if "priority" not in group.locks and priority_refusal(actor, allowed, group.priority):
            yield facts.PrioritySet(*about, allowed.max_priority, actor.user)
            lowered["priority"] = str(allowed.max_priority)
        too_long = longest is not None and (group.longest_time_limit or float("inf")) > longest
        if too_long or launch.grace > allowed.max_grace:
            yield facts.GroupLimited(*about, longest, min(launch.grace, allowed.max_grace))
            if too_long and longest:
                lowered["time limit"] = format_duration(longest)
            if launch.grace > allowed.max_grace:
                lowered["grace"] = format_duration(allowed.max_grace)
    changes = " and ".join(f"the {what} to {value}" for what, value in lowered.items())
    return changes and f" The policy lowers {changes}."


def _default_time_limit(allowed: Limits) -> float | None:
    return min(filter(None, (allowed.default_time_limit, allowed.max_time_limit)), default=None)


def _too_high(cause: str) -> Outcome:
    return Outcome("forbidden", f"{cause}: lower it, or ask an admin.")
