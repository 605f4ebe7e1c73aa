"""Keep every unfinished search supplied with trials, and prune those that run.

Every gateway does this. The scheduler accepts only the first command for a trial, so none is sampled twice.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable

from rota.api.commands.sender import Commands
from rota.api.ingest import notify
from rota.api.ingest.journal import JournalFollower
from rota.api.ingest.samples import Arrival, Readings
from rota.api.problems import Problem
from rota.api.queries.workers import Workers
from rota.api.search import inputs
from rota.projections.live.experiment import Experiment, Group
from rota.scheduler.lifecycle import trials
from rota.schemas.journal import facts
from rota.schemas.messages.commands import Action, Prune, Suggest
from rota.schemas.spec.policy import Actor

log = logging.getLogger(__name__)

RETRY_SECONDS = 2.0
PRUNING_REST = 4
"""After judging a search's trials, wait this many times as long, so that long curves take a bounded share of a CPU."""
MAX_STEPS_AT_ONCE = 16

_BRINGS_WORK = (facts.ExperimentSubmitted, facts.JobRetried, facts.SearchExtended)


class Searches:
    """Runs two tasks for each experiment with an unfinished search: one samples, and one prunes."""

    def __init__(
        self, follower: JournalFollower, readings: Readings, commands: Commands, changes: notify.Signals
    ) -> None:
        self._follower, self._readings, self._commands, self._changes = follower, readings, commands, changes
        self.workers = Workers()
        self._steps = asyncio.Semaphore(MAX_STEPS_AT_ONCE)
        self._driven: set[int] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:

            def begin(number: int) -> None:
                if number not in self._driven and self._unfinished(number):
                    self._driven.add(number)
                    tasks.create_task(self._drive(number))

            def on_facts(batch: list[facts.Fact]) -> None:
                for fact in batch:
                    if isinstance(fact, _BRINGS_WORK):
                        begin(fact.experiment)

            with notify.subscribed(self._follower.listeners, on_facts):
                for number in self._follower.recorder.state.experiments:
                    begin(number)
                await asyncio.Future()

    def _unfinished(self, number: int) -> list[tuple[Experiment, Group]]:
        found = self._follower.recorder.state.experiments.get(number)
        groups = found.groups.values() if found and found.has_objective else ()
        return [(found, group) for group in groups if found and group.spec.search and group.unfinished]

    async def _drive(self, number: int) -> None:
        pruning = asyncio.create_task(self._keep_pruning(number))
        try:
            with self._changes.watch(notify.facts_of(number)) as changed:
                while searches := self._unfinished(number):
                    if all([await self._attempt(self._sample, *search) for search in searches]):
                        await notify.changed(changed)
        finally:
            self._driven.remove(number)
            pruning.cancel()

    async def _keep_pruning(self, number: int) -> None:
        reported = asyncio.Event()

        def on_sample(arrival: Arrival) -> None:
            if any(rank.points for rank in arrival.ranks):
                reported.set()

        with self._readings.listening(number, on_sample):
            while await notify.changed(reported):
                began_at = time.monotonic()
                for search in self._unfinished(number):
                    await self._attempt(self._prune, *search)
                await asyncio.sleep(min(60.0, PRUNING_REST * (time.monotonic() - began_at)))

    async def _attempt(
        self, step: Callable[[Experiment, Group], Awaitable[None]], experiment: Experiment, group: Group
    ) -> bool:
        """Run one step of a search. False if it failed, which must not stop the gateway or other searches."""
        try:
            async with self._steps:
                await step(experiment, group)
        except Exception as error:
            trace = not isinstance(error, Problem)
            log.warning("The search %s/%s waits: %s", experiment.id, group.name, error, exc_info=trace)
            await asyncio.sleep(RETRY_SECONDS)
            return False
        return True

    async def _sample(self, experiment: Experiment, group: Group) -> None:
        if (index := trials.next_to_sample(experiment, group)) is not None:
            params = await self.workers.run(_suggest, inputs.for_sampling(experiment, group, index))
            if group.phase(index) == "unsampled":
                await self._send(
                    experiment, Suggest(params, experiment=experiment.id, job=f"{group.name}.{index}")
                )

    async def _prune(self, experiment: Experiment, group: Group) -> None:
        if group.spec.search and group.spec.search.prune and "placed" in group.jobs:
            given = inputs.for_pruning(self._follower.recorder.state, group, self._readings.shared_path())
            for run, step, score in await self.workers.run(_to_prune, given):
                job = run.job.partition("/")[2]
                await self._send(
                    experiment, Prune(run.attempt, step, score, experiment=experiment.id, job=job)
                )

    async def _send(self, experiment: Experiment, action: Action) -> None:
        envelope = self._commands.envelope(secrets.token_hex(12), Actor(experiment.user, "member"))
        await self._commands.send_unmetered(envelope, envelope.pack(action))


def _suggest(given: inputs.SamplingInput) -> dict[str, str]:
    from rota.api.search import study

    return study.suggest(given)


def _to_prune(given: inputs.PruningInput) -> list[tuple[inputs.Run, int, float]]:
    from rota.api.search import study

    return study.to_prune(given)
