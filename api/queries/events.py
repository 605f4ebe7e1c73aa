"""Find stored facts that match a filter, and turn them into public events."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from rota.api.ingest.recorder import Recorder
from rota.api.problems import Problem
from rota.api.queries.view import covers
from rota.api.stores import pages
from rota.api.stores.history import Filter
from rota.api.stores.pages import PAGE_FACTS, Owner, Page
from rota.projections import cloudevents, subjects
from rota.projections.subjects import KINDS, experiment_of
from rota.schemas.base import codec
from rota.schemas.base.ids import Ref
from rota.schemas.base.units import quote
from rota.schemas.journal.facts import Fact, TokenCreated, TokenRevoked, UserRemoved

MAX_CACHED_TEXTS = 2048
PAGES_PER_STEP = 1024
_ABOUT_ANOTHER_USER: tuple[type[Fact], ...] = (TokenCreated, TokenRevoked, UserRemoved)


def kinds_named(text: str) -> set[type[Fact]]:
    """The fact types for a comma-separated list of event types.

    The `rota.` prefix and the version may be left out, and `node` stands for all `node.*`.
    """
    found = set()
    for name in text.split(","):
        start = name.strip().removeprefix("rota.").removesuffix("*").removesuffix(".") + "."
        named = {kind for kind in KINDS if f"{pages.type_key(kind)}.".startswith(start)}
        if not named:
            raise Problem(422, f"There is no event type {quote(name)}; write one like rota.job.ended.v1.")
        found |= named
    return found


class Search:
    """A filter on events. `keys` rules out pages by their index, and `matches` tests each fact of the other pages."""

    def __init__(self, wanted: Filter, ref: Ref | None, types: str | None) -> None:
        self.wanted, self._ref = wanted, ref
        self._kinds = kinds_named(types) if types else None
        if wanted.state:
            self._kinds = (self._kinds or set(KINDS)) & _kinds_entering(wanted.state)
        self.keys = list(self._keys())
        self.everything = not (self.keys or wanted.projects) and wanted.since is None and wanted.until is None

    def _keys(self) -> Iterator[list[str]]:
        wanted, ref = self.wanted, self._ref
        if self._kinds is not None:
            yield [pages.type_key(kind) for kind in self._kinds]
        if ref:
            yield [pages.experiment_key(ref.experiment)]
        if ref and ref.cell is not None:
            yield [str(ref), pages.ranges_key(ref.experiment)]
        if wanted.user:
            yield [pages.user_key(wanted.user), *map(pages.type_key, _ABOUT_ANOTHER_USER)]
        named = ((pages.project_key, wanted.project), (pages.node_key, wanted.node))
        yield from ([key(name)] for key, name in named if name)

    def matches(self, fact: Fact, owner: Owner | None) -> bool:
        wanted = self.wanted
        user, project = owner or (None, subjects.read(subjects.PROJECT, fact))
        return (
            (self._kinds is None or type(fact) in self._kinds)
            and (self._ref is None or _is_about(fact, self._ref))
            and (wanted.since is None or fact.at >= wanted.since)
            and (wanted.until is None or fact.at <= wanted.until)
            and (not wanted.state or getattr(fact, "state", wanted.state) == wanted.state)
            and (
                not wanted.user or wanted.user in (user, subjects.read(subjects.USER, fact), _affected(fact))
            )
            and (not wanted.project or wanted.project == project)
            and (not wanted.node or wanted.node in subjects.nodes_of(fact))
            and (not wanted.projects or project in wanted.projects or fact.public)
        )


def _affected(fact: Fact) -> str | None:
    """The user whose access an admin changed. Pages are indexed by the admin, so a search reads all with such facts."""
    if isinstance(fact, TokenCreated):
        return fact.token.actor.user
    return fact.user if isinstance(fact, TokenRevoked | UserRemoved) else None


def _kinds_entering(state: str) -> set[type[Fact]]:
    """The types of fact by which jobs or experiments enter a state."""
    entered = state if any(kind.enters_state == state for kind in KINDS) else "ended"
    return {kind for kind in KINDS if kind.enters_state == entered}


def _is_about(fact: Fact, ref: Ref) -> bool:
    if experiment_of(fact) != ref.experiment:
        return False
    if ref.group is None:
        return True
    if job := subjects.read(subjects.JOB, fact):
        return covers(ref, job)
    if subjects.read(subjects.GROUP, fact) != ref.group:
        return False
    cell, indices = ref.cell, subjects.read(subjects.INDICES, fact)
    return cell is None or indices is None or any(low <= cell < high for low, high in indices)


class Found(NamedTuple):
    """A fact that matched a search, with its journal position."""

    position: int
    fact: Fact


class Step(NamedTuple):
    """The matches in one page, and the position at which the search continues."""

    found: list[Found]
    next: int


class Events:
    """Searches the stored facts one page at a time, and renders them as CloudEvents."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._texts: OrderedDict[int, str] = OrderedDict()
        self._position_at_last_check = 0

    def drop_caches_if_idle(self) -> None:
        """Drop the caches if no fact has come since the last call, as sockets have then caught up.

        Call every few seconds.
        """
        position = self._recorder.state.position
        if position == self._position_at_last_check:
            self._texts.clear()
            self._recorder.drop_recent_pages()
        self._position_at_last_check = position

    def forwards(self, search: Search, first: int) -> Step:
        """Search the next page from position `first` on, which must not be past the journal's end."""
        page = self._page(search, first, 1)
        first = max(first, page.first)
        found = _matching(search, page, enumerate(page.facts[first - page.first :], first))
        return Step(found, page.first + len(page.facts))

    def backwards(self, search: Search, last: int) -> Step:
        page = self._page(search, last, -1)
        found = _matching(search, page, enumerate(page.facts[: last - page.first + 1], page.first))
        return Step(found[::-1], page.first - 1)

    def _page(self, search: Search, position: int, direction: Literal[1, -1]) -> Page:
        """The nearest page that may match. If none is within one step, an empty page at which to continue."""
        newest = self._recorder.open_page()
        if position >= newest.first:
            return newest
        if recent := self._recorder.recent_page(position):
            return recent
        store, start = self._recorder.store(), position - (position - 1) % PAGE_FACTS
        end = max(1, min(start + direction * PAGES_PER_STEP * PAGE_FACTS, newest.first - PAGE_FACTS))
        first = store.find_page(start, end, search.keys, search.wanted)
        return (store.page(first) if first else None) or Page(
            end + PAGE_FACTS if direction > 0 else end, [], {}
        )

    def document(self, found: Found) -> dict[str, Any]:
        recorder, number = self._recorder, experiment_of(found.fact)
        experiment = recorder.state.experiments.get(number or 0)
        if number and not experiment:
            experiment = recorder.store().archived(number, recorder.state.position)
        owner = cloudevents.Owner(experiment.user, experiment.spec) if experiment else None
        return cloudevents.event(
            found.fact, found.position, recorder.history.timeline_at(found.position), owner
        )

    def text(self, found: Found) -> str:
        """A fact's event as JSON. It is cached, so that it is encoded once for all sockets."""
        text = self._texts.get(found.position)
        if text is None:
            text = self._texts[found.position] = codec.dump(self.document(found)).decode()
            if len(self._texts) > MAX_CACHED_TEXTS:
                self._texts.popitem(last=False)
        return text


def _matching(search: Search, page: Page, numbered: Iterator[tuple[int, Fact]]) -> list[Found]:
    return [
        Found(position, fact)
        for position, fact in numbered
        if search.everything or search.matches(fact, page.owners.get(experiment_of(fact) or 0))
    ]
