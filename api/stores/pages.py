"""The gateway's copy of the facts, in pages: cheap to write, and turned into events only when read.

Each page carries *keys*, words for what it mentions, so that a search decodes only pages that can match.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple, get_args

import msgspec

from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact

PAGE_FACTS = 256

Owner = tuple[str, str]
"""An experiment's user and project."""


class Page(NamedTuple):
    first: int
    facts: list[Fact]
    owners: dict[int, Owner]

    def numbered(self) -> Iterator[tuple[int, Fact]]:
        return enumerate(self.facts, self.first)


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[list[list[Fact]], dict[int, Owner]]).decode


class OpenPage:
    """The last page, which is still growing."""

    def __init__(self, first: int) -> None:
        self.page = Page(first, [], {})
        self._runs: list[msgspec.Raw] = []
        self._keys: set[str] = set()
        self._keyed = 0

    @property
    def room(self) -> int:
        return PAGE_FACTS - len(self.page.facts)

    def add(self, run: list[Fact]) -> None:
        """Call before the facts are applied: the state may take parts of them for its own, and change those."""
        self._runs.append(msgspec.Raw(_encode(run)))
        self.page.facts.extend(run)

    def unowned(self) -> set[int]:
        """The experiments whose owners must be put in `page.owners` before it is read or stored."""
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
    """The page has facts that name jobs by index. A fact about an attempt has the job's reference as its key."""
    return f"r:{experiment}"


def user_key(user: str) -> str:
    return f"u:{user}"


def project_key(project: str) -> str:
    return f"p:{project}"


def node_key(node: str) -> str:
    return f"n:{node}"


def type_key(kind: type[Fact]) -> str:
    return str(kind.__struct_config__.tag)


def _kinds(*bases: type) -> frozenset[type]:
    return frozenset(kind for kind in get_args(Fact) if issubclass(kind, bases))


_OF_EXPERIMENTS = _kinds(facts.ExperimentFact)
_OF_ATTEMPTS = _kinds(facts.AttemptFact)
_OF_RANGES = _kinds(facts.JobsFact, facts.JobViewed, facts.PrioritySet, facts.TimeLimitSet, facts.GroupFact)
_OF_NODES = _kinds(
    facts.RankFact, facts.PrefetchFact, facts.NodeFact, facts.InputRejected, facts.GroupExcluded
)
_WITH_ACTORS = frozenset(kind for kind in get_args(Fact) if "actor" in kind.__struct_fields__)


def nodes_of(fact: Any) -> list[str]:
    if type(fact) is facts.AttemptPlaced:
        return [seat.node for seat in fact.ranks]
    return [fact.node] if type(fact) in _OF_NODES else []


def _mentions(run: list[Any]) -> tuple[set[int], set[str]]:
    """The experiments that some facts are about, and their other keys."""
    by_kind: defaultdict[type[Fact], list[Any]] = defaultdict(list)
    ranged: set[int] = set()
    before = None
    for fact in run:
        kind = type(fact)
        by_kind[kind].append(fact)
        # The fact after an attempt's end is about that attempt's job, whose key is there already.
        if kind in _OF_RANGES and before is not facts.AttemptEnded:
            ranged.add(fact.experiment)
        before = kind

    def values(name: str, kinds: frozenset[type]) -> set[Any]:
        return set().union(*(map(attrgetter(name), by_kind[kind]) for kind in kinds.intersection(by_kind)))

    keys = {*map(type_key, by_kind), *values("job", _OF_ATTEMPTS), *map(ranges_key, ranged)}
    seated = {seat.node for fact in by_kind[facts.AttemptPlaced] for seat in fact.ranks}
    keys.update(map(node_key, values("node", _OF_NODES) | seated))
    keys.update(map(user_key, values("actor", _WITH_ACTORS) - {None}))
    keys.update(project_key(fact.project) for fact in by_kind[facts.FoldersPublished])
    commanded = {fact.outcome.experiment for fact in by_kind[facts.CommandDone]} - {None}
    return values("experiment", _OF_EXPERIMENTS) | commanded, keys
