"""Between nodes that are equally good to pack a job on, prefer the one that already holds its files."""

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
"""Only this many of the nodes with the most bytes are compared."""
MAX_SOURCES = 256
"""Of all that a job needs, only the outputs of this many of the nearest groups are counted."""
MAX_REMEMBERED_GROUPS = 1024


class Locality:
    def __init__(self, state: State, rooms: CapacityIndex) -> None:
        self._state = state
        self._rooms = rooms
        self._inputs: dict[tuple[int, int, int], dict[str, int]] = {}
        """Input bytes by node, most first, for an experiment, a group's place in it, and a revision."""

    def improve(self, group: Group, shape: Shape, plan: Plan, wider: Mapping[str, FreeResources]) -> Plan:
        """The plan for the group's next job, with nodes swapped for equal ones that hold more of its bytes."""
        experiment = self._state.experiments[group.experiment]
        if not (experiment.left_outputs or experiment.after):
            return plan
        held = self._held_bytes(experiment, group)
        for name, size in held.items():
            used = dict.fromkeys(node for node, _ in plan)
            room = wider.get(name) or self._rooms.by_node.get(name)
            if room is None or name in used or not allowed(name, shape):
                continue
            for worse in (node for node in used if held.get(node, 0) < size):
                theirs = wider.get(worse) or self._rooms.by_node[worse]
                if room == theirs:
                    plan = [(name if node == worse else node, devices) for node, devices in plan]
                    break
                if len(plan) == 1 and not (shape.max_ranks or shape.max_gpus or obstacle(room, shape)):
                    score, devices = self._rooms.packing.choose(room, shape)
                    if score <= self._rooms.packing.choose(theirs, shape)[0]:
                        return [(name, devices)]
        return plan

    def _held_bytes(self, experiment: Experiment, group: Group) -> dict[str, int]:
        key = (experiment.id, group.order, experiment.revision)
        if key not in self._inputs:
            if len(self._inputs) >= MAX_REMEMBERED_GROUPS:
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
    """The groups whose outputs it takes. One job of a grid stands for the grid, and a pattern for all files."""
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
