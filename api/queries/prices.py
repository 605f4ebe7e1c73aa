"""The policy's prices over time. An hour costs what the price was in that hour, so a past bill never changes."""

from bisect import bisect_right
from typing import NamedTuple

from rota.api.stores.fact_index import FactIndex, RareFacts
from rota.projections.live.state import State
from rota.projections.usage import HOUR_SECONDS
from rota.scheduler.policy.limits import limits
from rota.schemas.journal.facts import PolicySet
from rota.schemas.spec.policy import Policy

_POLICIES = RareFacts(PolicySet)


class Price(NamedTuple):
    """The prices of an hour of one CPU and of one GPU. None where the policy gives none."""

    cpu: float | None
    gpu: float | None

    def of(self, cpu_seconds: float, gpu_seconds: float) -> float | None:
        if self.cpu is None and self.gpu is None:
            return None
        return (cpu_seconds * (self.cpu or 0.0) + gpu_seconds * (self.gpu or 0.0)) / HOUR_SECONDS


class Prices:
    """Each price that was in force, up to a journal position."""

    def __init__(self, index: FactIndex, position: int) -> None:
        self.changes: list[float] = []
        """The times at which some price changed, ascending."""
        self._policies: list[dict[str, Policy]] = [{}]
        self._known: dict[tuple[int, str, str], Price] = {}
        for _, fact in _POLICIES.until(index, position):
            given = fact.policy
            priced = Policy(cpu_hour_price=given.cpu_hour_price, gpu_hour_price=given.gpu_hour_price)
            if priced != self._policies[-1].get(fact.scope, Policy()):
                self.changes.append(fact.at)
                self._policies.append(self._policies[-1] | {fact.scope: priced})

    def at(self, time: float, user: str, project: str) -> Price:
        key = (bisect_right(self.changes, time), user, project)
        if key not in self._known:
            state = State()
            state.policies = self._policies[key[0]]
            applied = limits(state, user, project)
            self._known[key] = Price(applied.cpu_hour_price, applied.gpu_hour_price)
        return self._known[key]

    def cost(
        self, user: str, project: str, began: float, ended: float, cpus: float, gpus: float
    ) -> float | None:
        """The cost of holding CPUs and GPUs between two times. None if no part of that time had a price."""
        changes, total = self.changes, None
        if not changes:
            return None
        if changes[-1] <= began:
            return self.at(began, user, project).of(cpus * (ended - began), gpus * (ended - began))
        following = bisect_right(changes, began)
        while True:
            until = min(ended, changes[following]) if following < len(changes) else ended
            part = self.at(began, user, project).of(cpus * (until - began), gpus * (until - began))
            if part is not None:
                total = (total or 0.0) + part
            if until >= ended:
                return total
            began, following = until, following + 1
