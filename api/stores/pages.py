"""The gateway's copy of the facts, in pages: cheap to write, and turned into events only when read.

Each page carries index *keys* for what its facts mention, so that a search decodes only the pages that can match.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from rota.projections import subjects
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact

PAGE_FACTS = 256

Owner = tuple[str, str]
"""An experiment's user and project."""


class Page(NamedTuple):
    """Consecutive facts from position `first` on, with the owners of the experiments that they mention."""

    first: int
    facts: list[Fact]
    owners: dict[int, Owner]

    def numbered(self) -> Iterator[tuple[int, Fact]]:
        return enumerate(self.facts, self.first)


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[list[list[Fact]], dict[int, Owner]]).decode


class OpenPage:
    """The last page of facts, which is still growing, with the index keys gathered for it so far."""

    def __init__(self, first: int) -> None:
        self.page = Page(first, [], {})
        self._runs: list[msgspec.Raw] = []
        self._keys: set[str] = set()
        self._keyed = 0

    @property
    def free_slots(self) -> int:
        return PAGE_FACTS - len(self.page.facts)

    def add(self, run: list[Fact]) -> None:
        """Encode and append facts.

        Call this before applying them: the state may keep parts of them, and change those.
        """
        self._runs.append(msgspec.Raw(_encode(run)))
        self.page.facts.extend(run)

    def unowned(self) -> set[int]:
        """Index the facts added since the last call, and return the experiments that `page.owners` still lacks.

        The caller must fill those owners in before the page is read or stored.
        """
        if not (fresh := self.page.facts[self._keyed :]):
            return set()
        experiments, keys = _mentions(fresh)
        self._keys |= keys
        self._keyed = len(self.page.facts)
        return experiments - self.page.owners.keys()

    def row(self) -> tuple[int, float, float, str, bytes]:
        first, content, owners = self.page
        keys = self._keys.union(map(experiment_key, owners))
        for user, project in set(owners.values()):
            keys.update((user_key(user), project_key(project)))
        data = zlib.compress(_encode((self._runs, owners)), 1)
        return first, content[0].at, content[-1].at, f" {' '.join(keys)} ", data


def decode_page(first: int, data: bytes) -> Page:
    runs, owners = _decode(zlib.decompress(data))
    return Page(first, [fact for run in runs for fact in run], owners)


def experiment_key(experiment: int) -> str:
    return f"e:{experiment}"


def ranges_key(experiment: int) -> str:
    """The key of a page with facts that name an experiment's jobs by group and index.

    A fact about an attempt is indexed under the job's full reference instead.
    """
    return f"r:{experiment}"


def user_key(user: str) -> str:
    return f"u:{user}"


def project_key(project: str) -> str:
    return f"p:{project}"


def node_key(node: str) -> str:
    return f"n:{node}"


def type_key(kind: type[Fact]) -> str:
    return str(kind.__struct_config__.tag)


def _mentions(run: list[Any]) -> tuple[set[int], set[str]]:
    """The ids of the experiments that these facts are about, and the facts' other index keys."""
    by_kind: defaultdict[type[Fact], list[Fact]] = defaultdict(list)
    about_groups, ranged = subjects.GROUP, set[int]()
    before = None
    for fact in run:
        kind = type(fact)
        by_kind[kind].append(fact)
        # The fact after `AttemptEnded` is about the same job, which is already indexed by its reference.
        if kind in about_groups and before is not facts.AttemptEnded:
            ranged.add(fact.experiment)
        before = kind

    def values(getters: subjects.Getters) -> Iterator[Any]:
        return chain.from_iterable(map(getters[kind], by_kind[kind]) for kind in by_kind if kind in getters)

    def distinct(getters: subjects.Getters) -> set[Any]:
        found = set(values(getters))
        found.discard(None)
        return found

    keys = distinct(subjects.JOB)
    keys.update(map(type_key, by_kind), map(ranges_key, ranged))
    placed_on = {seat.node for ranks in values(subjects.RANKS) for seat in ranks}
    keys.update(map(node_key, distinct(subjects.NODE) | placed_on))
    keys.update(map(user_key, distinct(subjects.USER)), map(project_key, distinct(subjects.PROJECT)))
    return distinct(subjects.EXPERIMENT), keys
