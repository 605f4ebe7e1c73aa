"""Data locality: among nodes that pack a job equally well, prefer the one that already has its input files."""

from collections import Counter
from collections.abc import Iterator, Mapping

from rota.projections.live.experiment import Experiment, Group
from rota.projections.live.state import State
from rota.scheduler.fit import FreeResources, allowed, obstacle
from rota.scheduler.planning.capacity_index import CapacityIndex
from rota.scheduler.planning.placement import Plan
from rota.schemas.base.ids import Ref
from rota.schemas.spec.experiment import Shape

MAX_CANDIDATES = 32
"""How many nodes are compared, taking those with the most input bytes."""
MAX_SOURCES = 256
"""How many of a job's dependencies have their outputs counted, nearest in the graph first."""
MAX_CACHED_GROUPS = 1024


class Locality:
    """Moves a planned job to nodes that have its inputs, when the packing score is no worse there."""

    def __init__(self, state: State, index: CapacityIndex) -> None:
        self._state = state
        self._index = index
        self._inputs: dict[tuple[int, int, int], dict[str, int]] = {}
        """A cache of input bytes by node, most first.

        Keyed by experiment id, group position and experiment revision.
        """

    def improve(self, group: Group, shape: Shape, plan: Plan, overrides: Mapping[str, FreeResources]) -> Plan:
        """The plan for the group's next job, with nodes swapped for equally good ones that have more of its inputs."""
        experiment = self._state.experiments[group.experiment]
        if not (experiment.left_outputs or experiment.after):
            return plan
        local_bytes = self._input_bytes_by_node(experiment, group)
        for name, size in local_bytes.items():
            used = dict.fromkeys(node for node, _ in plan)
            free = overrides.get(name) or self._index.by_node.get(name)
            if free is None or name in used or not allowed(name, shape):
                continue
            for worse in (node for node in used if local_bytes.get(node, 0) < size):
                theirs = overrides.get(worse) or self._index.by_node[worse]
                if free == theirs:
                    plan = [(name if node == worse else node, devices) for node, devices in plan]
                    break
                if len(plan) == 1 and not (shape.max_ranks or shape.max_gpus or obstacle(free, shape)):
                    score, devices = self._index.packing.choose(free, shape)
                    if score <= self._index.packing.choose(theirs, shape)[0]:
                        return [(name, devices)]
        return plan

    def _input_bytes_by_node(self, experiment: Experiment, group: Group) -> dict[str, int]:
        key = (experiment.id, group.order, experiment.revision)
        if key not in self._inputs:
            if len(self._inputs) >= MAX_CACHED_GROUPS:
                self._inputs.clear()
            total: Counter[str] = Counter()
            for source in _sources(self._state, experiment, group):
                total.update(source.output_bytes)
            self._inputs[key] = dict(total.most_common(MAX_CANDIDATES))
        tries = group.tried.get(group.jobs["queued"].first)
        if tries is None or tries.node is None or not tries.output_bytes:
            return self._inputs[key]
        return dict((Counter(self._inputs[key]) + Counter({tries.node: tries.output_bytes})).most_common())


def _sources(state: State, experiment: Experiment, group: Group) -> Iterator[Group]:
    """The groups whose outputs are this group's inputs.

    This overestimates: an input that names one job of a grid, or only some files, counts the whole group's outputs.
    """
    refs = (Ref.of(each.experiment or experiment.id, each.job) for each in group.spec.inputs or ())
    for number, name in dict.fromkeys(ref[:2] for ref in refs):
        if number in state.experiments and name in state.experiments[number].groups:
            yield state.experiments[number].groups[name]
    names = group.spec.needs[:MAX_SOURCES] if group.spec.takes_all_needs else []
    seen = set(names)
    for name in names:
        yield (need := experiment.groups[name])
        further = [each for each in need.spec.needs[: MAX_SOURCES - len(names)] if each not in seen]
        seen.update(further)
        names += further
