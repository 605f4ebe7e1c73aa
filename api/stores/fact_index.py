"""Finding stored facts by their type and subject, through the keys of the history database's pages."""

import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from rota.api.stores import pages
from rota.api.stores.history import HistoryStore
from rota.api.stores.pages import PAGE_FACTS, Page
from rota.schemas.base import codec
from rota.schemas.journal.facts import Fact

KEPT_PAGES = 96

Kinds = tuple[type[Fact], ...]


def page_start(position: int) -> int:
    return position - (position - 1) % PAGE_FACTS


class FactIndex:
    """Looks facts up for one request, and keeps the pages that it decoded last."""

    def __init__(self, path: Path) -> None:
        self.path, self.store = path, HistoryStore.reading(path)
        self._page = lru_cache(KEPT_PAGES)(self.store.page)

    def close(self) -> None:
        self._page.cache_clear()
        self.store.close()

    def page(self, position: int) -> Page:
        """The page that holds a position. Its facts are shared, so do not change them."""
        if (page := self._page(page_start(position))) is None:
            raise codec.Malformed(f"the history database lacks fact {position}")
        return page

    def fact(self, position: int) -> Any:
        page = self.page(position)
        return page.facts[position - page.first]

    def pages_with(self, kinds: Kinds, first: int, last: int) -> Iterator[tuple[int, str]]:
        """The first position and the keys of each page between two positions that has a fact of these types."""
        query = f"""SELECT first, keys FROM pages WHERE first BETWEEN ? AND ?
                    AND ({" OR ".join(["instr(keys, ?)"] * len(kinds))}) ORDER BY first"""
        words = (f" {pages.type_key(kind)} " for kind in kinds)
        return self.store.db.execute(query, (page_start(first), last, *words))

    def facts(self, kinds: Kinds, first: int, last: int) -> Iterator[tuple[int, Any]]:
        """The facts of these types between two positions, each with its position."""
        return self._on_pages((start for start, _ in self.pages_with(kinds, first, last)), kinds, first, last)

    def of_job(self, kind: type[Fact], job: str, first: int, last: int) -> Iterator[tuple[int, Any]]:
        """The facts of one type about a job's attempts between two positions, newest first, with their positions."""
        query = """SELECT first FROM pages WHERE first BETWEEN ? AND ? AND instr(keys, ?) AND instr(keys, ?)
                   ORDER BY first DESC"""
        wanted = (page_start(first), last, f" {job} ", f" {pages.type_key(kind)} ")
        for (start,) in self.store.db.execute(query, wanted):
            found = [each for each in self._on_pages([start], (kind,), first, last) if each[1].job == job]
            yield from reversed(found)

    def _on_pages(
        self, starts: Iterable[int], kinds: Kinds, first: int, last: int
    ) -> Iterator[tuple[int, Any]]:
        for start in starts:
            for position, fact in self.page(start).numbered():
                if type(fact) in kinds and first <= position <= last:
                    yield position, fact


class RareFacts:
    """All facts of a few rare types. They stay in memory, so each call searches only the pages that are new."""

    def __init__(self, *kinds: type[Fact]) -> None:
        self._kinds = kinds
        self._lock = threading.Lock()
        self._read: dict[Path, tuple[int, list[tuple[int, Any]]]] = {}

    def until(self, index: FactIndex, position: int) -> list[tuple[int, Any]]:
        """Those up to a position, each with its own."""
        with self._lock:
            read, found = self._read.get(index.path, (0, []))
            if read < position:
                found = [*found, *index.facts(self._kinds, read + 1, position)]
                self._read[index.path] = position, found
        return [each for each in found if each[0] <= position]
