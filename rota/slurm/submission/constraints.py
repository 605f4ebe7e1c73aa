"""Which nodes a job may use, by --partition, --constraint, --nodelist and --exclude."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from rota.schemas.views import Node
from rota.slurm.errors import SlurmError
from rota.slurm.listing.nodes import DEFAULT_PARTITION, PARTITION_LABEL, features, partitions
from rota.slurm.syntax import hostlists
from rota.slurm.syntax.arguments import Options, items

MAX_CONSTRAINT_CHARACTERS = 1000


def listed_nodes(options: Options, name: str) -> list[str]:
    """The nodes of --nodelist or --exclude. A value with a slash, or --nodefile, names a file that lists them."""
    text = options.get(name, "")
    if path := (text if "/" in text else name == "nodelist" and options.get("nodefile")):
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    return list(dict.fromkeys(hostlists.expand(text)))


class Constraints:
    """Resolves a job's constraints against the cluster's nodes.

    A constraint that is one label stays a label, so that a node that joins later can meet it. Others become a list of
    the present nodes that meet them.
    """

    def __init__(self, options: Options, nodes: Callable[[], Sequence[Node]]) -> None:
        self._nodes = nodes
        self.required = listed_nodes(options, "nodelist")
        self.ignored: list[str] = []
        self.partition = DEFAULT_PARTITION
        self._excluded = listed_nodes(options, "exclude")
        self._labels: dict[str, str] = {}
        self._only: set[str] | None = None
        if self.required:
            if unknown := set(self.required) - {node.name for node in nodes()}:
                raise SlurmError(f"Invalid node name specified: {min(unknown)}; sinfo -N lists the nodes")
            self._only = set(self.required)
        if (wanted := items(options, "partition")) and DEFAULT_PARTITION not in wanted:
            self._limit_to_partitions(wanted)
        if expression := options.get("constraint", "").strip():
            self._limit_to_features(expression)

    def candidates(self) -> list[Node]:
        return [
            node
            for node in self._nodes()
            if node.name not in self._excluded
            and (self._only is None or node.name in self._only)
            and self._labels.items() <= node.labels.items()
        ]

    def limit_to(self, nodes: Sequence[Node]) -> None:
        names = {node.name for node in nodes}
        self._only = names if self._only is None else self._only & names

    def job_keys(self) -> dict[str, object]:
        if (self._labels or self._only is not None) and len(self.candidates()) < max(1, len(self.required)):
            raise SlurmError("Requested node configuration is not available: no node meets every constraint")
        keys = {"labels": self._labels, "node": sorted(self._only or ()), "exclude": self._excluded}
        return {key: value for key, value in keys.items() if value}

    def _limit_to_partitions(self, wanted: list[str]) -> None:
        if not any(PARTITION_LABEL in node.labels for node in self._nodes()):
            self.ignored.append("--partition (no node has a `partition` label)")
            return
        if unknown := set(wanted).difference(*map(partitions, self._nodes())):
            raise SlurmError(f"invalid partition specified: {min(unknown)}; sinfo lists the partitions")
        self.partition = ",".join(wanted)
        self._limit([node for node in self._nodes() if set(wanted) & set(partitions(node))], PARTITION_LABEL)

    def _limit_to_features(self, expression: str) -> None:
        invalid = f"Invalid feature specification {expression[:100]!r}"
        if re.search(r"[*\[\]]", expression) or len(expression) > MAX_CONSTRAINT_CHARACTERS:
            raise SlurmError(
                f"{invalid}: Rota reads only features joined by & and |, without counts or brackets"
            )
        words = re.findall(r"[&,|()]|[^&,|()\s]+", expression)
        try:
            found = [node for node in self._nodes() if _holds(words[::-1], node)]
        except (ValueError, RecursionError):
            raise SlurmError(f"{invalid}: write it like a100, or a100&(rack1|rack2)") from None
        if not found:
            raise SlurmError(f"{invalid}: no node has such labels; sinfo -o '%N %f' lists them")
        keys = [key for key, value in found[0].labels.items() if expression in (key, value, f"{key}={value}")]
        self._limit(found, keys[0] if keys else "")

    def _limit(self, found: list[Node], key: str) -> None:
        value = found[0].labels.get(key)
        if value is not None and found == [node for node in self._nodes() if node.labels.get(key) == value]:
            self._labels[key] = value
        else:
            self.limit_to(found)


def _holds(words: list[str], node: Node, *, is_nested: bool = False) -> bool:
    """Evaluate an expression from left to right, as Slurm does. `words` is reversed, and is used up."""
    result, operator = False, "|"
    while words and (word := words.pop()) not in "&,|)":
        value = _holds(words, node, is_nested=True) if word == "(" else _has(node, word)
        result = (result or value) if operator == "|" else (result and value)
        operator = words.pop() if words else ""
        if operator == (")" if is_nested else ""):
            return result
        if operator not in ("&", ",", "|"):
            break
    raise ValueError


def _has(node: Node, feature: str) -> bool:
    key, equals, value = feature.partition("=")
    return node.labels.get(key) == value if equals else feature in features(node)
