"""Report what no fact announces: deadlines that pass, and the problems of `rota status`."""

import asyncio
import logging
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field

from rota.api.gateway import Gateway
from rota.api.health import CHANNEL, DISK, NO_LEADER
from rota.api.notifications import transport
from rota.api.notifications.channels import channels_of
from rota.api.problems import Problem
from rota.projections.live.notifications import PROBLEM_REPEAT_SECONDS, Notification
from rota.schemas.messages.commands import RaiseProblem, ReportDeadline
from rota.schemas.views import ClusterProblem

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0
LASTING_SECONDS = 15.0
"""A problem that is over sooner, as in a restart or a failover, is not told."""
RETRY_SECONDS = 60.0
MAX_CHARACTERS = 1000


async def report_deadlines(gateway: Gateway) -> None:
    state, channels = gateway.state, channels_of(gateway)
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        now = time.time()
        for number in [number for number, at in state.notifications.deadlines.items() if at <= now]:
            experiment = state.experiments.get(number) if number in state.notifications.deadlines else None
            if experiment and state.notifications.told_of(experiment.user, experiment.spec, "deadline"):
                with suppress(Problem):  # another gateway was first, or the next check tries again
                    await channels.command(ReportDeadline(number))


@dataclass
class _Episode:
    """One stretch of time in which this gateway has seen a problem."""

    began_at: float
    next_try_at: float
    is_raised: bool = False
    told: set[str] = field(default_factory=set)
    """The channels that were told directly."""


class ProblemWatch:
    """Tells the subscribed channels of each problem once: through the journal, or with no scheduler, directly."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._channels = gateway, channels_of(gateway)
        self._episodes: dict[str, _Episode] = {}
        self._told_at: dict[tuple[str, str], float] = {}
        """When each channel was last told directly of each problem."""

    async def run(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            now, found = time.time(), self._problems()
            self._episodes = {
                key: self._episodes.get(key) or _Episode(now, now + LASTING_SECONDS) for key in found
            }
            has_leader = all(problem.kind != NO_LEADER for problem in found.values())
            await asyncio.gather(*(self._tell(key, each, has_leader, now) for key, each in found.items()))

    def _problems(self) -> dict[str, ClusterProblem]:
        """The present problems by a key that stays the same while their figures change."""
        if not self._gateway.state.notifications.subscribed_to("problem", "disk_full"):
            return {}
        found = {}
        for problem in self._gateway.monitor.problems():
            if problem.kind == DISK:
                found[re.sub(r" \(.*?\)", "", problem.message)[:MAX_CHARACTERS]] = problem
            elif problem.kind != CHANNEL:
                found.setdefault(problem.kind, problem)
        return found | {f"{CHANNEL} {name}": each for name, each in self._channels.failing().items()}

    async def _tell(self, key: str, problem: ClusterProblem, has_leader: bool, now: float) -> None:
        episode, held = self._episodes[key], self._gateway.state.notifications
        raised_at = held.problems.get(key, 0.0)
        episode.is_raised |= raised_at >= episode.began_at
        untold = [name for name in held.told_of_problem(problem.kind, key) if name not in episode.told]
        if episode.is_raised or now < episode.next_try_at or not untold:
            return
        episode.next_try_at = now + RETRY_SECONDS
        if has_leader and (now - raised_at < PROBLEM_REPEAT_SECONDS or await self._raise(key, problem)):
            return
        await asyncio.gather(*(self._tell_directly(name, key, problem, now) for name in untold))

    async def _raise(self, key: str, problem: ClusterProblem) -> bool:
        """Returns whether the scheduler answered. It refuses if another gateway was first."""
        try:
            await self._channels.command(RaiseProblem(problem.kind, key, problem.message[:MAX_CHARACTERS]))
        except Problem as refusal:
            return refusal.status < 500
        return True

    async def _tell_directly(self, name: str, key: str, problem: ClusterProblem, now: float) -> None:
        self._told_at = {each: at for each, at in self._told_at.items() if now - at < PROBLEM_REPEAT_SECONDS}
        if name not in self._channels.urls or (name, key) in self._told_at:
            return
        notification = Notification.of_problem(problem.kind, problem.message, now)
        message = self._channels.wording().message([notification], 1)
        message.lines.append(
            f"No scheduler answers, so the gateway {self._channels.gateway_name} sent this itself."
        )
        if error := await transport.send(self._channels.urls[name], message):
            log.warning("A message to the channel %s failed, as %s.", name, error)
        else:
            self._episodes[key].told.add(name)
            self._told_at[name, key] = now
