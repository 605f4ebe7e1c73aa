"""Scaling with `rota drain --keep N`: which nodes to drain, and which to undrain."""

import math

from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.fit import allowed, capacity_of, fits_among, ranks_in
from rota.scheduler.forecast.capacity_model import CapacityModel
from rota.schemas.spec.experiment import Shape

MAX_SHAPES_CHECKED = 256


def surplus(state: State, keep: int, now: float) -> tuple[list[str], list[str]]:
    """The nodes to drain and to undrain so that `keep` nodes accept jobs. A node drained by name stays drained."""
    serving = [node for node in state.nodes.values() if node.drain is None and node.contact != "lost"]
    capacity_model = CapacityModel(state, now)
    needed = _needed(state)
    seniority = {name: place for place, name in enumerate(state.nodes)}

    def release_cost(node: Node) -> tuple[bool, bool, float, int, int, int, int]:
        attempts = [state.attempts[job] for job in node.ranks]
        ends = (capacity_model.end(state.experiments[attempt.experiment], attempt) for attempt in attempts)
        return (
            node.contact == "heard" and not node.inventory.short_of_disk,
            node.name in needed,
            max(ends, default=-math.inf),
            len(attempts),
            len(node.inventory.gpus),
            node.inventory.cpu_millis,
            -seniority[node.name],
        )

    if len(serving) >= keep:
        return [node.name for node in sorted(serving, key=release_cost)[: len(serving) - keep]], []
    released = [
        node
        for node in state.nodes.values()
        if node.drain and node.drain.surplus and node.contact == "heard" and not node.is_in_maintenance
    ]
    return [], [node.name for node in sorted(released, key=release_cost, reverse=True)[: keep - len(serving)]]


def _needed(state: State) -> set[str]:
    """Nodes to drain last, because they meet a waiting job's requirements and some other nodes do not."""
    shapes: dict[Shape, None] = {}
    for experiment in state.experiments.values():
        for group in experiment.groups.values() if experiment.outcome is None else ():
            if group.unfinished > group.count("placed") and len(shapes) < MAX_SHAPES_CHECKED:
                shapes[group.shape] = None
    reachable = sorted((n for n in state.nodes.values() if n.contact == "heard"), key=lambda n: n.name)
    capacities = {node.name: capacity_of(node) for node in reachable}
    needed: set[str] = set()
    for shape in shapes:
        suited = [
            name
            for name, capacity in capacities.items()
            if allowed(name, shape) and ranks_in(capacity, shape)
        ]
        if len(suited) < len(capacities) and fits_among(capacities.items(), shape):
            suited.sort(key=lambda name: (name not in needed, not state.nodes[name].ranks))
            needed.update(suited[: shape.ranks])
    return needed
