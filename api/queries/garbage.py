"""Find the blobs that nothing needs. This reads the whole history and lists the store, so it runs in a worker."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from rota.api.problems import Problem
from rota.api.queries.view import ClusterView
from rota.api.stores.blobs import Blobs, Entry
from rota.api.stores.history import Filter
from rota.api.stores.pages import PAGE_FACTS, type_key
from rota.projections.blobs import NAMING, OBSERVED, NeededBlobs, named_by
from rota.schemas.base import codec
from rota.schemas.journal.facts import Fact

UNNAMED_SECONDS = 3600.0
"""How long a blob is spared that no fact has named and no lease holds, such as one that carries a transfer."""
UNFINISHED_SECONDS = 3600.0
"""How long after its last write an unfinished copy counts as abandoned."""


class Garbage(NamedTuple):
    """What the journal did not need at one position. A lease or a later fact may still claim a blob."""

    blobs: dict[str, int]
    """Sizes by digest."""
    unfinished: list[Entry]


def facts_of(view: ClusterView, kinds: Sequence[type[Fact]]) -> Iterator[Fact]:
    """The facts of these types up to the view's position. Pages without any are not decoded."""
    store, keys, start = view.store(), [list(map(type_key, kinds))], 1
    while start <= view.state.position and (
        first := store.find_page(start, view.state.position, keys, Filter())
    ):
        if page := store.page(first):
            yield from (fact for fact in page.facts[: view.state.position + 1 - first] if type(fact) in kinds)
        start = first + PAGE_FACTS


def find(view: ClusterView, url: str, store_now: float, synced_since: dict[str, float]) -> Garbage:
    """`store_now` is the time by the store's clock. `synced_since` is as for `NeededBlobs.needs`."""
    blobs, references, recent = Blobs(url), NeededBlobs(), []
    for fact in facts_of(view, OBSERVED):
        references.observe([fact])
        if type(fact) in NAMING and view.now - fact.at < 2 * UNNAMED_SECONDS:
            recent.append(fact)
    try:
        needed = {need.digest for need in references.needs(blobs.content, synced_since)}
    except codec.Malformed as error:
        raise unreadable(error) from None
    garbage = Garbage({}, [])
    young: dict[str, int] = {}
    for entry in blobs.scan():
        age_s = store_now - entry.modified_at
        if (digest := entry.digest) is None:
            if age_s > UNFINISHED_SECONDS:
                garbage.unfinished.append(entry)
        elif digest not in needed:
            (garbage.blobs if age_s > UNNAMED_SECONDS else young)[digest] = entry.size

    def read_unneeded(digest: str) -> bytes | None:
        return blobs.content(digest) if digest in young or digest in garbage.blobs else None

    # A young blob that a fact has named carries no transfer, so it is garbage at once.
    for fact in recent if young else ():
        with suppress(codec.Malformed):
            named = named_by(fact, read_unneeded)
            garbage.blobs.update({digest: young.pop(digest) for digest in named if digest in young})
    return garbage


def unreadable(error: codec.Malformed) -> Problem:
    return Problem(
        409,
        f"It is not known which blobs are needed, since one cannot be read ({error}); upgrade Rota, or if it is "
        "damaged, `rota rm` its experiment.",
    )
