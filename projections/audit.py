"""`rota audit`: checks that each fact can follow those before it, that invariants hold, and that seals do."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from rota.projections.apply import apply
from rota.projections.journal import DamagedJournal, StoredFacts, in_runs
from rota.projections.live import invariants, snapshot
from rota.projections.live.state import BrokenInvariant, State
from rota.projections.seals import RunningHash
from rota.schemas import views
from rota.schemas.base import codec
from rota.schemas.base.seals import Seal
from rota.schemas.journal.facts import Fact, JournalSealed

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
        self.published: dict[int, JournalSealed] = {}
        """The published seals that were replayed, by their own position."""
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
                if type(fact) is JournalSealed:
                    self.published[state.position] = fact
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


def audit(
    read: Callable[[], Iterable[StoredFacts]],
    seal: Seal | None = None,
    live: tuple[int, bytes] | None = None,
    expected: Iterable[int] = (),
) -> views.Audit:
    """Replay and hash a history, and check `seal` and each seal that the history itself has published.

    `read` starts from the first fact each time that it is called, and may raise DamagedJournal. A published seal is met
    only after the facts that it covers, so the history is hashed twice unless its position is among the `expected`.
    """
    auditor, running = Auditor(live), RunningHash([*expected, *([seal.position] if seal else [])])
    is_whole = True
    try:
        for run in in_runs(read()):
            for stored, facts in _decoded(run, running.position):
                auditor.observe(facts)
                running.add(stored.lines, stored.number)
        seals = running.seals
        if missed := {fact.position for fact in auditor.published.values()} - seals.keys():
            seals = seals | _seals_at(read(), missed)
    except DamagedJournal as error:
        auditor.violations.append(str(error))
        auditor.published, seals, is_whole = {}, running.seals, False
    auditor.finish()
    found = views.Audit(auditor.facts, auditor.violations, published_seals=len(auditor.published))
    found.seal = str(running.seal()) if is_whole and running.position else None
    if seal:
        found.seal_holds = seals.get(seal.position) == seal
        if not found.seal_holds:
            found.violations.append(_mismatch(seal, running.position, is_whole))
    found.violations += islice(_broken_published(auditor.published, seals), MAX_VIOLATIONS)
    return found


def _decoded(run: StoredFacts, position: int) -> Iterator[tuple[StoredFacts, list[Fact]]]:
    """The whole run at once; or, if it is damaged, each fact before the one that raises DamagedJournal."""
    with suppress(codec.Malformed):
        yield run, run.decode()
        return
    for number, line in enumerate(run.lines.split(b"\n")[:-1], position + 1):
        try:
            yield (one := StoredFacts(line + b"\n", 1)), one.decode()
        except codec.Malformed as error:
            raise DamagedJournal(
                f"Fact {number} is damaged or from a newer release ({error}): upgrade Rota, or restore a backup."
            ) from None


def _seals_at(history: Iterable[StoredFacts], positions: set[int]) -> dict[int, Seal]:
    running, last = RunningHash(positions), max(positions)
    for stored in history:
        running.add(stored.lines, stored.number)
        if running.position >= last:
            break
    return running.seals


def _mismatch(seal: Seal, facts: int, is_whole: bool) -> str:
    if facts >= seal.position:
        return (
            f"The seal does not hold: the first {seal.position} facts are not those that were sealed. "
            "The history was altered, or the seal is of another one."
        )
    cause = "Facts were lost, as by restoring an older backup, or the seal is of another history."
    return f"The seal does not hold: it covers {seal.position} facts, and " + (
        f"this history has only {facts}. {cause}" if is_whole else f"only {facts} could be read."
    )


def _broken_published(published: dict[int, JournalSealed], seals: dict[int, Seal]) -> Iterator[str]:
    for position, fact in published.items():
        if not 0 < fact.position < position or str(seals.get(fact.position)) != fact.seal:
            yield f"Fact {position} published a seal of the first {fact.position} facts, which no longer holds."
