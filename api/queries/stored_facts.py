"""Find facts in the history database by the index keys of their pages, on any thread or in a worker process."""

from collections.abc import Iterator, Sequence

from rota.api.stores.history import Filter, HistoryStore
from rota.api.stores.pages import PAGE_FACTS, type_key
from rota.schemas.journal.facts import Fact


def search(
    store: HistoryStore, kinds: Sequence[type[Fact]], start: int, end: int, *keys: str
) -> Iterator[tuple[int, Fact]]:
    """The facts of these types from position `start` to `end`, in either direction, in the pages with all `keys`.

    A key only rules pages out, so the caller must still check what each fact is about.
    """
    step = -1 if end < start else 1
    low, high = sorted((start, end))
    first, last = _page_of(start), _page_of(end)
    wanted = [list(map(type_key, kinds)), *([key] for key in keys)]
    while (last - first) * step >= 0 and (found := store.find_page(first, last, wanted, Filter())):
        if page := store.page(found):
            for position, fact in list(page.numbered())[::step]:
                if type(fact) in kinds and low <= position <= high:
                    yield position, fact
        first = found + step * PAGE_FACTS


def _page_of(position: int) -> int:
    return position - (position - 1) % PAGE_FACTS
