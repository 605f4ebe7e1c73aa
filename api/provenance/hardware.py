"""What each rank of an attempt ran on, from the facts of that time."""

from rota.api.queries import stored_facts
from rota.api.queries.view import ClusterView
from rota.api.stores.pages import node_key
from rota.projections.history import AttemptRecord
from rota.projections.live.experiment import Group
from rota.schemas.http.provenance import RankProvenance, UsedGpu
from rota.schemas.journal.facts import NodeChanged, NodeJoined, TaskStarted
from rota.schemas.spec.inventory import Inventory
from rota.schemas.spec.software import Software

MAX_RANKS = 256


class RankFinder:
    """Describes ranks, and remembers the nodes' inventories that it has looked up."""

    def __init__(self, view: ClusterView) -> None:
        self._view = view
        self._known: dict[str, tuple[int, int, Inventory]] = {}
        """For each node, an inventory with the first and last positions at which it is known to have applied."""

    def ranks(self, group: Group, record: AttemptRecord) -> list[RankProvenance]:
        software = self._software(group, record)
        return [
            RankProvenance(
                rank=number,
                node=rank.node,
                gpus=self._gpus(rank.node, rank.gpus, record.position) if rank.gpus else [],
                image_id=(found := software.get(number) or Software()).image_id,
                image_digest=found.image_digest,
                environment_hash=found.environment,
            )
            for number, rank in enumerate(record.ranks[:MAX_RANKS])
        ]

    def _software(self, group: Group, record: AttemptRecord) -> dict[int, Software | None]:
        found: dict[int, Software | None] = {}
        started = sum(bool(rank.tasks) for rank in record.ranks)
        if not started or (group.spec.shape.runtime == "process" and not group.spec.launch.environment):
            return found
        store, job = self._view.store(), group.ref(record.index)
        end = self._view.state.position if record.ended_at is None else store.position_at(record.ended_at)
        for _, fact in stored_facts.search(store, [TaskStarted], record.position, end, job):
            if isinstance(fact, TaskStarted) and (fact.job, fact.attempt) == (job, record.number):
                found.setdefault(fact.rank, fact.software)
                if len(found) == started:
                    break
        return found

    def _gpus(self, node: str, indices: list[int], position: int) -> list[UsedGpu]:
        inventory = self._inventory(node, position)
        known = {gpu.index: gpu for gpu in inventory.gpus} if inventory else {}
        return [
            UsedGpu(index, gpu.model, gpu.uuid, gpu.driver) if (gpu := known.get(index)) else UsedGpu(index)
            for index in indices
        ]

    def _inventory(self, node: str, position: int) -> Inventory | None:
        first, last, inventory = self._known.get(node, (0, 0, None))
        if position < first:
            first, last, inventory = 0, 0, None
        if position > last:
            store, key = self._view.store(), node_key(node)
            for at, fact in stored_facts.search(store, [NodeJoined, NodeChanged], position, last + 1, key):
                if isinstance(fact, NodeJoined | NodeChanged) and fact.node == node:
                    first, inventory = at, fact.inventory
                    break
            if inventory:
                self._known[node] = (first, position, inventory)
        return inventory
