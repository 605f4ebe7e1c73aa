"""The gateway's copy of the facts, in pages: cheap to write, and turned into events only when read.

Each page carries *keys*, words for what it mentions, so that a search decodes only pages that can match.
"""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from rota.projections.cloudevents import experiment_of
from rota.schemas import facts
from rota.schemas.facts import Fact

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
        self._keys |= _keys(fresh)
        self._keyed = len(self.page.facts)
        return {
            number for number in set(map(experiment_of, fresh)) if number and number not in self.page.owners
        }

    def row(self) -> tuple[int, float, float, str, bytes]:
        first, content, owners = self.page
        keys = self._keys.union(
            *(
                (experiment_key(number), user_key(user), project_key(project))
                for number, (user, project) in owners.items()
            )
        )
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


def nodes_of(fact: Fact) -> list[str]:
    if isinstance(fact, facts.AttemptPlaced):
        return [seat.node for seat in fact.ranks]
    return [fact.node] if isinstance(fact, facts.RankFact | facts.NodeFact | facts.InputRejected) else []


def _keys(run: list[Fact]) -> set[str]:
    keys = {type_key(kind) for kind in set(map(type, run))}
    nodes = set()
    after_attempt = False
    for fact in run:
        if isinstance(fact, facts.RankFact):
            keys.add(fact.job)
            nodes.add(fact.node)
        elif isinstance(fact, facts.AttemptFact):
            keys.add(fact.job)
            if isinstance(fact, facts.AttemptPlaced):
                nodes.update(nodes_of(fact))
            elif actor := getattr(fact, "actor", None):
                keys.add(user_key(actor))
        else:
            keys.update(_rare_keys(fact, after_attempt))
        after_attempt = type(fact) is facts.AttemptEnded
    return keys.union(map(node_key, nodes))


def _rare_keys(fact: Fact, after_attempt: bool) -> Iterator[str]:
    # The fact after an attempt's end is about that attempt's job, whose key is there already.
    if isinstance(fact, facts.JobsFact | facts.JobViewed | facts.PrioritySet):
        if not after_attempt:
            yield ranges_key(fact.experiment)
    elif isinstance(fact, facts.FoldersPublished):
        yield project_key(fact.project)
    else:
        yield from map(node_key, nodes_of(fact))
    if actor := getattr(fact, "actor", None):
        yield user_key(actor)
