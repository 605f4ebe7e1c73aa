"""`idle_gpu_timeout`: when an attempt that leaves its GPUs idle is warned, and when it is stopped.

Readings are not facts, so gateways follow them and report. A gateway applies `judge` to its own state first, and
reports only when there is something to do. Gateways may have seen different parts of a run of idle readings.
"""

from functools import cached_property

from rota.projections.live.experiment import Attempt, Ending
from rota.projections.live.node import Node
from rota.projections.live.queue import JobClass
from rota.projections.live.state import State
from rota.scheduler import fit
from rota.scheduler.policy import quota
from rota.scheduler.policy.limits import limits
from rota.schemas.base.units import format_duration
from rota.schemas.journal import facts
from rota.schemas.messages.commands import ReportGpuUse
from rota.schemas.spec.policy import CLUSTER, project_scope, user_scope
from rota.schemas.views import whole_timestamp

MAX_NOTICE_SECONDS = 1800.0
"""The warning comes half the timeout before the stop, but no more than this."""
LAPSE_SECONDS = 300.0
"""A warning is withdrawn this long after its `stops_at`, if the readings since it was given have a gap."""

Verdict = facts.IdleWarned | facts.IdleCleared | Ending


class Demand:
    """Whether queued jobs wait for the GPUs that an attempt holds. It is valid until the state changes."""

    def __init__(self, state: State, now: float) -> None:
        self._state = state
        self._now = now

    def wants(self, attempt: Attempt) -> bool:
        for rank in attempt.ranks:
            if not rank.ended and (node := self._state.nodes[rank.node]).takes_work:
                kinds = {
                    (gpu.model, gpu.memory_bytes or 0)
                    for gpu in node.inventory.gpus
                    if gpu.index in rank.gpus and gpu.healthy
                }
                for job_class in self._gpu_classes:
                    if (
                        any(fit.suits(*kind, job_class.shape) for kind in kinds)
                        and self._lacks_gpus_on(node, job_class)
                        and self._is_within_quota(job_class, attempt)
                        and self._is_unserved(job_class)
                    ):
                        return True
        return False

    @cached_property
    def _gpu_classes(self) -> list[JobClass]:
        return [job_class for job_class in self._state.queue.job_classes if job_class.shape.gpus]

    @cached_property
    def _vacated(self) -> list[tuple[Node, fit.FreeResources]]:
        """The nodes where GPU jobs are stopping, each with what is free once they have stopped."""
        stopping: dict[str, list[Attempt]] = {}
        for attempt in self._state.attempts.values():
            if attempt.stopping is not None and attempt.shape.gpus:
                for name in {rank.node for rank in attempt.ranks if not rank.ended}:
                    stopping.setdefault(name, []).append(attempt)
        nodes = (self._state.nodes[name] for name in stopping)
        return [(node, fit.free_resources_after(node, stopping[node.name])) for node in nodes]

    def _may_use(self, node: Node, job_class: JobClass) -> bool:
        ends_by = self._now + (job_class.time_limit or float("inf"))
        return node.takes_work and fit.allowed(node.name, job_class.shape) and not node.is_outlasted(ends_by)

    def _lacks_gpus_on(self, node: Node, job_class: JobClass) -> bool:
        """Whether the job could run on the node if that were empty, and too few of the node's GPUs are free."""
        shape = job_class.shape
        if not (self._may_use(node, job_class) and (ranks := fit.ranks_in(fit.capacity_of(node), shape))):
            return False
        usable = fit.usable_gpus(fit.free_resources_of(node), shape)
        return sum(gpu[0] // shape.gpu_millis for gpu in usable) < shape.gpus * min(ranks, shape.ranks)

    def _is_within_quota(self, job_class: JobClass, holder: Attempt) -> bool:
        """Whether the job's quotas would admit it, once `holder` has stopped."""
        state, experiment = self._state, self._state.experiments[holder.experiment]
        held_by = (user_scope(experiment.user), project_scope(experiment.spec.project))
        # Several idle jobs may share the quota that the waiting job needs, so the holder's scopes count as empty.
        return all(
            (quota.quota if scope in held_by else quota.unused)(state, scope).admits(job_class.shape)
            for scope in (user_scope(job_class.user), project_scope(job_class.project), CLUSTER)
        )

    def _is_unserved(self, job_class: JobClass) -> bool:
        """Whether the class fits the cluster, and has more jobs than will fit where others are already stopping."""
        state, shape = self._state, job_class.shape
        usable = (node for node in state.nodes.values() if self._may_use(node, job_class))
        if shape.ranks > 1 and not fit.fits_among(
            ((each.name, fit.capacity_of(each)) for each in usable), shape
        ):
            return False
        supply = sum(
            fit.ranks_in(free, shape) for node, free in self._vacated if self._may_use(node, job_class)
        )
        for group in state.queue.job_classes[job_class].values():
            if (supply := supply - group.count("queued") * shape.ranks) < 0:
                return True
        return False


def timeouts(state: State, attempt: Attempt) -> tuple[float | None, float | None]:
    """The job's own timeout, and the policy's if that is shorter."""
    own, policy = state.group_of(attempt).spec.idle_gpu_timeout or None, None
    if state.policies:
        experiment = state.experiments[attempt.experiment]
        policy = limits(state, experiment.user, experiment.spec.project).idle_gpu_timeout
    return own, policy if policy and (own is None or policy < own) else None


def judge(state: State, attempt: Attempt, use: ReportGpuUse, demand: Demand, now: float) -> Verdict | None:
    """What follows from a report on a running attempt: a warning, its withdrawal, the attempt's end, or nothing."""
    if attempt.state != "running" or attempt.started_at is None:
        return None
    about, warning = (now, attempt.experiment, attempt.job, attempt.number), attempt.idle_warning
    if warning and use.busy_at is not None and use.busy_at > warning.idle_since:
        return facts.IdleCleared(*about, "It is using its GPUs again.")
    since, until = use.idle or (now, now)
    since = max(since, attempt.started_at, attempt.unpaused_at)
    idle = max(0.0, until - since)
    # A stop needs a warning from within this run of readings, since the job may have been busy in a gap.
    standing = warning if warning and use.idle and since <= warning.at else None
    if warning and not standing and now > warning.stops_at + LAPSE_SECONDS:
        return facts.IdleCleared(*about, "The readings of its GPUs were interrupted.")

    timeout, policy = timeouts(state, attempt)
    by_policy = policy is not None and (bool(standing) or _is_due(idle, policy)) and demand.wants(attempt)
    timeout = policy if by_policy else timeout
    if standing and until >= standing.stops_at:
        # Withdraw only now, or a queue that keeps emptying would send the owner one warning after another.
        if timeout is None or timeout > standing.timeout:
            cause = "No job waits for its GPUs now." if policy else "The policy has changed."
            return facts.IdleCleared(*about, cause)
        if idle >= timeout:
            return Ending(
                "idle",
                None,
                f"it left its GPUs idle for {format_duration(idle)}, {_rule(timeout, by_policy)}",
            )
    if timeout is None or not _is_due(idle, timeout):
        return None
    stops_at = round(max(since + timeout, now + _notice(timeout)), 6)
    if standing and not (timeout < standing.timeout and stops_at < standing.stops_at):
        return None
    message = (
        f"Its GPUs have been idle since {whole_timestamp(since)}, {_rule(timeout, by_policy)}. "
        f"Unless it uses them, it is stopped at {whole_timestamp(stops_at)}."
    )
    return facts.IdleWarned(*about, since, stops_at, timeout, by_policy, message)


def _notice(timeout: float) -> float:
    return min(timeout / 2, MAX_NOTICE_SECONDS)


def _is_due(idle: float, timeout: float) -> bool:
    return idle >= timeout - _notice(timeout)


def _rule(timeout: float, by_policy: bool) -> str:
    whose = "while other jobs wait for them, and the policy's" if by_policy else "and its"
    return f"{whose} idle_gpu_timeout is {format_duration(timeout)}"
