"""The what-if changes of a simulation: added and removed nodes, and other policies.

The parsers raise ValueError with a message for the user.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count, islice
from typing import NamedTuple

from msgspec import structs

from rota.projections.live.state import State
from rota.scheduler.fit import model_matches
from rota.scheduler.policy.parsing import PolicyValue, read_value
from rota.schemas.base.ids import is_name
from rota.schemas.base.units import format_size, plural, quote
from rota.schemas.http.simulation import Scenario
from rota.schemas.journal.facts import Fact, NodeJoined, PolicySet
from rota.schemas.spec.experiment import WHOLE
from rota.schemas.spec.inventory import MAX_GPUS, Gpu, Inventory
from rota.schemas.spec.policy import CLUSTER, Policy
from rota.specfile.document import nearest

MAX_ADDED_NODES = 10_000


class AddedNodes(NamedTuple):
    """One `--add-nodes` value, such as `2x8:A100`: how many nodes, the GPUs on each, and their model."""

    nodes: int
    gpus: int
    model: str | None


def read_nodes(texts: Sequence[str]) -> list[AddedNodes]:
    found = []
    for text in texts:
        match = re.fullmatch(
            r"([0-9]{1,5}) ?[x\u00d7] ?([0-9]{1,3})(?: ?: ?(\w[\w .+-]{0,99}))?", text.strip(), re.I
        )
        if not match or not int(match[1]) or int(match[2]) > MAX_GPUS:
            raise ValueError(
                f"{quote(text)} is not a set of nodes; write 2x8:A100 for two of eight A100s, or 2x0 for no GPUs."
            )
        found.append(AddedNodes(int(match[1]), int(match[2]), match[3]))
    if sum(each.nodes for each in found) > MAX_ADDED_NODES:
        raise ValueError(f"At most {MAX_ADDED_NODES:,} nodes can be added; ask for fewer.")
    return found


def inventory_like(known: Sequence[Inventory], added: AddedNodes) -> Inventory:
    """An added node's inventory: that of the most similar real node, with CPUs and memory scaled to its GPU count."""
    wanted = (added.model,) if added.model else ()
    common = Counter((each.cpu_millis, len(each.gpus)) for each in known)

    def similarity(each: Inventory) -> tuple[bool, bool, int, int]:
        return (
            bool(each.gpus) == bool(added.gpus),
            any(model_matches(gpu.model, wanted) for gpu in each.gpus),
            -abs(len(each.gpus) - added.gpus),
            common[each.cpu_millis, len(each.gpus)],
        )

    like = max(known, key=similarity, default=Inventory(8 * WHOLE, 64 << 30))
    scale = added.gpus / len(like.gpus) if added.gpus and like.gpus else 1
    card = next(
        (gpu for gpu in like.gpus if model_matches(gpu.model, wanted)), Gpu(0, "", added.model or "GPU")
    )
    return structs.replace(
        like,
        cpu_millis=max(round(like.cpu_millis * scale), added.gpus * WHOLE),
        memory_bytes=round(like.memory_bytes * scale),
        gpus=[Gpu(index, f"added-{index}", card.model, card.memory_bytes) for index in range(added.gpus)],
        short_of_disk="",
        failed_check="",
    )


class PolicyChanges:
    """Overrides of the real policies, parsed from `KEY=VALUE`, `user:NAME:KEY=VALUE` and `project:NAME:KEY=VALUE`."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.scopes: dict[str, dict[str, PolicyValue | None]] = {}
        for text in texts:
            match = re.fullmatch(r"(?:(user|project):([^:=]+)[:.])?(\w+)=(.*)", text.strip())
            if not match or (match[1] and not is_name(match[2])):
                raise ValueError(f"{quote(text)} is not a policy; write max_gpus=8, or user:ada:weight=2.")
            if match[3] == "max_priority":
                raise ValueError(
                    "max_priority only decides what may be submitted; leave it out of a simulation."
                )
            scope = f"{match[1]}:{match[2]}" if match[1] else CLUSTER
            self.scopes.setdefault(scope, {})[match[3]] = read_value(match[3], match[4] or None)

    def over(self, scope: str, real: Policy | None) -> Policy:
        return structs.replace(real or Policy(), **self.scopes.get(scope, {}))


class Changes:
    """A scenario, checked against the nodes and the accounts that it is to be applied to."""

    def __init__(self, scenario: Scenario, nodes: Mapping[str, Inventory], scopes: Collection[str]) -> None:
        self.removed = set(scenario.remove_nodes)
        self.policies = PolicyChanges(scenario.policy)
        self.added: dict[str, Inventory] = {}
        self.sentences: list[str] = []
        names = (name for number in count(1) if (name := f"added+{number}") not in nodes)
        for each in read_nodes(scenario.add_nodes):
            inventory = inventory_like(list(nodes.values()), each)
            self.added |= dict.fromkeys(islice(names, each.nodes), inventory)
            self.sentences.append(_describe(each.nodes, inventory))
        for name in scenario.remove_nodes:
            _require("node", name, nodes)
            self.sentences.append(f"Without {name}")
        for kind, _, name in (scope.partition(":") for scope in self.policies.scopes if scope != CLUSTER):
            _require(kind, name, [each.partition(":")[2] for each in scopes if each.startswith(kind)])
        self.sentences += [f"Policy {text}" for text in scenario.policy]

    def facts(self, state: State, now: float) -> Iterator[Fact]:
        """The facts that add the scenario's nodes and set its policies."""
        for name, inventory in self.added.items():
            yield NodeJoined(now, name, "", "", 1, inventory)
        for scope in self.policies.scopes:
            yield PolicySet(now, "", scope, self.policies.over(scope, state.policies.get(scope)))


def _require(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        near = nearest(name, known)
        fix = f"did you mean {near}?" if near else "check its spelling."
        raise ValueError(f"There is no {kind} {quote(name)} in what is simulated; {fix}")


def _describe(nodes: int, each: Inventory) -> str:
    gpus = f"{len(each.gpus)} x {each.gpus[0].model}, " if each.gpus else ""
    hardware = f"{gpus}{each.cpu_millis / WHOLE:g} CPUs and {format_size(each.memory_bytes)}"
    return f"{plural(nodes, 'more node')} with {hardware}"
