"""What each node offered at past positions of the journal, and so which model of GPU a rank had."""

from bisect import bisect_right
from collections.abc import Collection

from rota.api.stores.fact_index import FactIndex, RareFacts
from rota.schemas.journal.facts import AttemptPlaced, NodeChanged, NodeJoined, RankEnded
from rota.schemas.spec.inventory import Inventory

_CHANGES = RareFacts(NodeJoined, NodeChanged)


def models_of(inventory: Inventory, indices: Collection[int] | None = None) -> str | None:
    """The model of some of a node's GPUs, or of all. Different models are joined, as in `A100 + T4`."""
    found = {gpu.model for gpu in inventory.gpus if indices is None or gpu.index in indices}
    return " + ".join(sorted(found)) or None


class Inventories:
    """Each inventory that each node has had, up to a journal position."""

    def __init__(self, index: FactIndex, position: int) -> None:
        self._index = index
        self._positions: dict[str, list[int]] = {}
        self._inventories: dict[str, list[Inventory]] = {}
        self._only_model: dict[str, str | None] = {}
        for at, fact in _CHANGES.until(index, position):
            self._positions.setdefault(fact.node, []).append(at)
            self._inventories.setdefault(fact.node, []).append(fact.inventory)

    def at(self, node: str, position: int) -> Inventory | None:
        count = bisect_right(self._positions.get(node, ()), position)
        return self._inventories[node][count - 1] if count else None

    def only_model(self, node: str) -> str | None:
        """The model of all the GPUs that a node has ever offered, or None if there were several models."""
        if node not in self._only_model:
            models = {gpu.model for each in self._inventories.get(node, ()) for gpu in each.gpus}
            self._only_model[node] = models.pop() if len(models) == 1 else None
        return self._only_model[node]

    def model_of_seat(self, node: str, gpus: list[int], position: int) -> str | None:
        """The model of the GPUs that were allocated at a position."""
        if not gpus:
            return None
        inventory = self.at(node, position)
        return self.only_model(node) or (models_of(inventory, gpus) if inventory else None)

    def model_of_rank(self, node: str, position: int) -> str | None:
        """The model of the GPUs of the rank that ended at a position. The rank must have had GPUs."""
        if model := self.only_model(node):
            return model
        ended: RankEnded = self._index.fact(position)
        at, placed = next(self._index.of_job(AttemptPlaced, ended.job, 1, position))
        return self.model_of_seat(node, placed.ranks[ended.rank].gpus, at)
