"""What rows need to know about an experiment: its submission, its trials' parameters, and when its jobs were queued."""

import math
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from rota.api.stores import pages
from rota.api.stores.fact_index import FactIndex, Kinds
from rota.projections.cloudevents import Owner
from rota.schemas.base.indices import Indices
from rota.schemas.events import MAX_TEXT
from rota.schemas.journal import facts
from rota.schemas.spec import grid, sharing

KEPT_EXPERIMENTS = 2000
"""How many experiments a worker remembers between requests, besides those of the last request."""

FOLDED: Kinds = (facts.JobQueued, facts.TrialSuggested, facts.SearchExtended)


class Submission:
    """An experiment as it was submitted, with the facts of `FOLDED` applied up to `position`."""

    def __init__(self, position: int, fact: facts.ExperimentSubmitted) -> None:
        self.position = position
        self.user, self.spec = fact.user, sharing.expand(fact.spec)
        self.project, self.at, self.rerun_of = self.spec.project, fact.at, fact.rerun_of
        self.owner = Owner(self.user, self.spec)
        launches = [group.launch for group in self.spec.groups.values()]
        has_one_task = len(launches) == 1 and launches[0].task_count == 1
        self._only_task = launches[0].task_name(0)[:MAX_TEXT] if has_one_task else None
        self._sizes: dict[str, int] = {}
        self._params: dict[tuple[str, int], dict[str, str]] = {}
        self._queued_alone: dict[tuple[str, int], float] = {}
        self._queued_together: dict[str, list[tuple[float, Indices]]] = {}

    def fold(self, fact: Any) -> None:
        if type(fact) is facts.SearchExtended:
            self._sizes[fact.group] = fact.trials
            return
        if type(fact) is facts.TrialSuggested:
            self._params[fact.group, fact.index] = fact.params
        (start, stop), *others = fact.indices
        if stop - start == 1 and not others:
            self._queued_alone[fact.group, start] = fact.at
        else:
            self._queued_together.setdefault(fact.group, []).append((fact.at, Indices.of(fact.indices)))

    @property
    def job_count(self) -> int:
        return sum(self._sizes.get(name) or group.size for name, group in self.spec.groups.items())

    def locate(self, job: str) -> tuple[str, int]:
        """The group and the index of a job, which is given by its full reference."""
        name = job.partition("/")[2]
        if name in self.spec.groups:
            return name, 0
        group, _, index = name.rpartition(".")
        return group, int(index)

    def task_name(self, job: str, task: int) -> str:
        return self._only_task or self.spec.groups[self.locate(job)[0]].launch.task_name(task)[:MAX_TEXT]

    def params(self, group: str, index: int) -> dict[str, str]:
        spec = self.spec.groups[group]
        return self._params.get((group, index), {}) if spec.search else grid.params(spec.grid, index)

    def queued_at(self, group: str, index: int) -> float:
        """When a job last became free to start. Infinity for a prefetched successor, which was never queued."""
        spec = self.spec.groups[group]
        latest = max(self._queued_alone.get((group, index), self.at), spec.start_at or 0.0)
        for at, members in reversed(self._queued_together.get(group, ())):
            if index in members:
                return max(latest, at)
        is_successor = spec.needs and (group, index) not in self._queued_alone
        return math.inf if is_successor else latest


_kept: dict[Path, dict[int, Submission]] = {}
"""By database, the experiments of this worker's last requests, oldest first."""


def load(index: FactIndex, numbers: Iterable[int], position: int) -> dict[int, Submission]:
    """These experiments as of a position, without those submitted after it. Hand them back with `keep`."""
    kept, found, missing = _kept.setdefault(index.path, {}), {}, set()
    for number in numbers:
        if (known := kept.pop(number, None)) and known.position <= position:
            found[number] = known
        else:
            missing.add(number)
    for number in sorted(missing):
        if number not in found:
            found |= _submitted_with(index, number, missing, position)
    _catch_up(index, found, position)
    return found


def keep(path: Path, submissions: dict[int, Submission], position: int) -> None:
    """Remember experiments to which the caller has applied every fact up to a position."""
    kept = _kept.setdefault(path, {})
    for number in list(islice(kept, max(0, len(kept) - KEPT_EXPERIMENTS))):
        del kept[number]
    for submission in submissions.values():
        submission.position = position
    kept |= submissions


def _submitted_with(index: FactIndex, number: int, wanted: set[int], position: int) -> dict[int, Submission]:
    """Every wanted experiment on the page that has the submission of `number`, if that is before a position."""
    query = """
        SELECT first FROM pages WHERE instr(keys, :key) AND first <= :position AND first >= coalesce((
            SELECT first FROM pages WHERE first_at < (SELECT submitted_at FROM experiments WHERE id = :id)
            ORDER BY first_at DESC, first DESC LIMIT 1
        ), 1) ORDER BY first"""
    given = {"key": f" {pages.experiment_key(number)} ", "id": number, "position": position}
    for (first,) in index.store.db.execute(query, given):
        found = {
            fact.experiment: Submission(at, fact)
            for at, fact in index.page(first).numbered()
            if type(fact) is facts.ExperimentSubmitted and fact.experiment in wanted and at <= position
        }
        if number in found:
            return found
    return {}


def _catch_up(index: FactIndex, submissions: dict[int, Submission], position: int) -> None:
    earliest = min((each.position for each in submissions.values()), default=position)
    for first, keys in index.pages_with(FOLDED, earliest + 1, position):
        last = first + pages.PAGE_FACTS - 1
        mentioned = map(submissions.get, _experiments_in(keys))
        if not any(each and each.position < last for each in mentioned):
            continue
        for at, fact in index.page(first).numbered():
            if type(fact) in FOLDED:
                submission = submissions.get(getattr(fact, "experiment", 0))
                if submission and submission.position < at <= position:
                    submission.fold(fact)


def _experiments_in(keys: str) -> Iterable[int]:
    prefix = pages.experiment_key(0).removesuffix("0")
    return (int(key.removeprefix(prefix)) for key in keys.split() if key.startswith(prefix))
