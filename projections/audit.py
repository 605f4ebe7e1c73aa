"""`rota audit`: checks that each fact can follow those before it, and that the state's invariants hold."""

from collections.abc import Iterator
from itertools import islice

from rota.projections.apply import apply
from rota.projections.live import invariants, snapshot
from rota.projections.live.state import BrokenInvariant, State
from rota.schemas.base import codec
from rota.schemas.journal.facts import Fact

MAX_VIOLATIONS = 100
MIN_FACTS_BETWEEN_CHECKS = 1000
CHECK_SPACING = 20
"""Facts between full invariant checks, per attempt, node and group, so that checks cost less than the replay."""


class Auditor:
    """Replays facts on an empty state, and collects violations.

    `live` is a journal position and a snapshot of the live state there, which the replay must reproduce.
    """

    def __init__(self, live: tuple[int, bytes] | None = None) -> None:
        self.facts = 0
        self.violations: list[str] = []
        self._live = live
        self._state = State()
        self._check_due = MIN_FACTS_BETWEEN_CHECKS

    def observe(self, facts: list[Fact]) -> None:
        """Replay the next facts. The list may end anywhere, even inside a decision.

        Invariants need not hold within a decision, and a restored journal may have batches that end inside one. All
        facts of a decision have the same time, so the state is checked only where time advances.
        """
        self.facts += len(facts)
        if self.violations:
            return  # all that follows an impossible fact would seem wrong too
        state, compared_at = self._state, self._live[0] if self._live else None
        try:
            for fact in facts:
                if fact.at < state.now:
                    raise BrokenInvariant("its time is before that of the fact before it")
                if state.position >= self._check_due and fact.at > state.now:
                    self._check()
                    if self.violations:
                        return
                apply(state, fact)
                if state.position == compared_at:
                    self.violations += self._differences()
        except BrokenInvariant as error:
            position = state.position + (fact.at < state.now)
            self.violations.append(f"Fact {position} ({fact.__struct_config__.tag}) is impossible: {error}")

    def finish(self) -> None:
        if not self.violations:
            self._check()
        if self._live and self.facts < self._live[0]:
            self.violations.append(f"The journal has {self.facts} facts, and the live state {self._live[0]}.")

    def _check(self) -> None:
        state = self._state
        found = islice(invariants.violations(state), MAX_VIOLATIONS)
        self.violations += (f"After fact {state.position}: {violation}" for violation in found)
        size = (
            len(state.attempts)
            + len(state.nodes)
            + sum(len(each.groups) for each in state.experiments.values())
        )
        self._check_due = state.position + max(MIN_FACTS_BETWEEN_CHECKS, CHECK_SPACING * size)

    def _differences(self) -> Iterator[str]:
        position, dumped = self._live or (0, b"")
        if (replayed := snapshot.dump(self._state)) != dumped:
            live = codec.parse(dumped)
            for part, value in codec.parse(replayed).items():
                if live.get(part) != value:
                    yield f"At fact {position}, the live state's {part} differ from the journal's."
