"""GPU bin packing: choose the node and the GPUs where a rank causes the least fragmentation.

The *value* of a node's free resources is how much of its free GPU capacity future jobs could use, assuming that they
resemble the jobs submitted so far. A rank goes where it lowers that value least. The idea is that of Fragmentation
Gradient Descent (Weng et al., USENIX ATC 2023). Here the job shapes are learnt online, shapes that few GPUs can run
weigh more, and a GPU has less value on a node with too few free CPUs.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from rota.projections.live.state import State
from rota.scheduler.fit import Device, FreeResources, card_bytes, suits, usable_gpus
from rota.schemas.spec.experiment import WHOLE, Shape

Score = tuple[float, ...]
"""A placement's loss of value, then the node's free CPU as a tie-break. Lower is better."""

POPULARITY_POWER = 0.7
"""A shape's weight is its job count to this power. It is below 1 so that one huge grid does not hide other shapes."""
RELEARN_GROWTH = 1.5
RELEARN_EXPERIMENTS = 10_000
"""Relearn the workload after this many experiments, or when it or the cluster changes in size by `RELEARN_GROWTH`."""
GAP_WEIGHT = 2.0
"""The weight of how fully shared GPUs can be filled, relative to whether jobs fit at all."""
GAP_ARRIVALS = 50
"""How many future jobs are assumed to arrive and try the free part of a shared GPU."""
TIGHTNESS = 1e-5
"""A tie-break penalty per free thousandth of a GPU, so that the fuller node wins and whole nodes stay free."""
MAX_CHOICES = 100_000
_NO_DEVICE: Device = (0, "", 0)


class _Demand(NamedTuple):
    cpu_millis: int
    gpus: int
    gpu_millis: int
    weight: float


class _Steps(NamedTuple):
    """Value as a step function of free CPU: `values[n]` applies once the first `n` thresholds are met."""

    thresholds: list[int]
    values: list[float]


class _Proportion:
    """The fraction of GPU demand that a node can serve, given its free CPU (or memory) per free GPU."""

    def __init__(self, asked: list[tuple[float, float]]) -> None:
        asked.sort()
        total = sum(weight for _, weight in asked) or 1.0
        self._ratios = [ratio for ratio, _ in asked]
        self._met = [0.0, *accumulate(weight / total for _, weight in asked)]
        unmet = accumulate(weight / total / (ratio or 1) for ratio, weight in reversed(asked))
        self._slope = [*reversed(list(unmet)), 0.0]

    def cover(self, ratio: float) -> float:
        met = bisect_right(self._ratios, ratio)
        return self._met[met] + ratio * self._slope[met]


class Packing:
    """Scores placements by the GPU fragmentation that they cause for the workload seen so far."""

    def __init__(self) -> None:
        self._learnt_at = (0, 0, 0, 0)
        """The counts of experiments, jobs, shapes and nodes when the workload was last learnt."""
        self._seen = (0, 0)
        self._build_tables({}, {})

    def learn(self, state: State) -> bool:
        """Learn the workload again if it has changed enough. Returns True if so: earlier scores are then invalid."""
        if (state.last_experiment, len(state.nodes)) == self._seen:
            return False
        self._seen = state.last_experiment, len(state.nodes)
        then = self._learnt_at
        now = state.last_experiment, sum(state.shapes.values()), len(state.shapes), len(state.nodes)
        alike = all(
            old / RELEARN_GROWTH <= new <= old * RELEARN_GROWTH for old, new in zip(then, now, strict=True)
        )
        if alike and now[0] - then[0] < RELEARN_EXPERIMENTS:
            return False
        self._learnt_at = now
        supply = Counter(
            (gpu.model, gpu.memory_bytes or 0) for node in state.nodes.values() for gpu in node.inventory.gpus
        )
        self._build_tables(state.shapes, supply)
        return True

    def choose(self, resources: FreeResources, shape: Shape) -> tuple[Score, tuple[Device, ...]]:
        """The score of placing one rank in these resources, and the best GPUs for it. The rank must fit."""
        gpus = resources.gpus
        if not gpus:
            return (0.0, resources.cpu_millis), ()
        key = (resources, shape)
        if (known := self._choices.get(key)) is not None:
            return known
        if len(self._choices) >= MAX_CHOICES:
            self._choices.clear()
            self._node_values.clear()
        if (measured := self._node_values.get(resources)) is None:
            free = resources.gpu_millis
            value = self._value(resources.cpu_millis, resources.memory_bytes, gpus)
            measured = self._node_values[resources] = value + TIGHTNESS * free
        cpu_millis, memory_bytes = (
            resources.cpu_millis - shape.cpu_millis,
            resources.memory_bytes - shape.memory_bytes,
        )
        best, chosen = -math.inf, gpus[:0]
        for devices in _options(resources, shape):
            left = list(gpus)
            for device in devices:
                left.remove(device)
                if device[0] > shape.gpu_millis:
                    left.append((device[0] - shape.gpu_millis, device[1], device[2]))
            if (value := self._value(cpu_millis, memory_bytes, left)) > best:
                best, chosen = value, devices
        choice = self._choices[key] = (round(measured - best, 9), resources.cpu_millis), chosen
        return choice

    def _value(self, cpu_millis: int, memory_bytes: int, gpus: Iterable[Device]) -> float:
        free = whole = 0
        single = gaps = 0.0
        last_whole, known = _NO_DEVICE, self._devices
        for device in gpus:
            thresholds, values, gap = known.get(device) or self._device(device)
            usable = values[bisect_right(thresholds, cpu_millis)]
            single += usable
            gaps += gap * usable
            free += device[0]
            if device[0] == WHOLE:
                whole, last_whole = whole + 1, device
        if not free:
            return 0.0
        cover = min(self._cpus.cover(cpu_millis / free), self._memory.cover(memory_bytes / free))
        value = single * cover + GAP_WEIGHT * gaps
        if whole > 1:
            thresholds, values = self._several.get((whole, last_whole)) or self._together(whole, last_whole)
            value += values[bisect_right(thresholds, cpu_millis)]
        return value

    def _build_tables(self, shapes: dict[Shape, int], supply: dict[tuple[str, int], int]) -> None:
        counts = {shape: count for shape, count in shapes.items() if shape.gpus and shape.node is None}
        # Small GPU fractions weigh more, since a gap that fits one such job often fits several.
        weights = {
            shape: count**POPULARITY_POWER * WHOLE / shape.gpu_millis for shape, count in counts.items()
        }
        total, all_gpus = sum(weights.values()), sum(supply.values())
        self._demands: dict[Shape, list[_Demand]] = {}
        """Keyed by a shape that has only the GPU models and the size that those demands accept."""
        for shape, weight in weights.items():
            if suited := sum(gpus for kind, gpus in supply.items() if suits(*kind, shape)):
                demand = _Demand(
                    shape.cpu_millis, shape.gpus, shape.gpu_millis, weight / total * all_gpus / suited
                )
                accepted = Shape(gpu_models=shape.gpu_models, gpu_memory_bytes=card_bytes(shape))
                self._demands.setdefault(accepted, []).append(demand)
        sizes = [(shape, shape.gpus * shape.gpu_millis, count) for shape, count in counts.items()]
        self._cpus = _Proportion([(shape.cpu_millis / size, size * count) for shape, size, count in sizes])
        self._memory = _Proportion(
            [(shape.memory_bytes / size, size * count) for shape, size, count in sizes]
        )
        self._fills = _fills(counts)
        self._devices: dict[Device, tuple[list[int], list[float], float]] = {}
        self._several: dict[tuple[int, Device], _Steps] = {}
        self._node_values: dict[FreeResources, float] = {}
        self._choices: dict[tuple[FreeResources, Shape], tuple[Score, tuple[Device, ...]]] = {}

    def _device(self, device: Device) -> tuple[list[int], list[float], float]:
        """A GPU's value to jobs of at most one GPU, by free CPU, and a factor for how fully such jobs would fill it."""
        free = device[0]
        steps = _steps((d for d in self._for(device) if d.gpus == 1 and d.gpu_millis <= free), free)
        gap = self._fills[free] / steps.values[-1] if steps.values[-1] else 0.0
        self._devices[device] = *steps, gap
        return self._devices[device]

    def _together(self, whole: int, device: Device) -> _Steps:
        """The value of that many whole GPUs to multi-GPU jobs, by free CPU."""
        self._several[whole, device] = _steps(
            (d for d in self._for(device) if 1 < d.gpus <= whole), whole * WHOLE
        )
        return self._several[whole, device]

    def _for(self, device: Device) -> list[_Demand]:
        return [
            each for wanted, found in self._demands.items() if suits(*device[1:], wanted) for each in found
        ]


def _options(resources: FreeResources, shape: Shape) -> list[tuple[Device, ...]]:
    """The distinct sets of GPUs to compare for one rank. A set is all of one model, if any model has enough."""
    if not shape.gpus:
        return [()]
    usable = usable_gpus(resources, shape)
    alike = [(device,) * shape.gpus for device in dict.fromkeys(usable) if usable.count(device) >= shape.gpus]
    return alike or [tuple(usable[: shape.gpus])]


def _steps(demands: Iterable[_Demand], gpu_millis: int) -> _Steps:
    ordered = sorted(demands)
    values = accumulate((each.weight * gpu_millis for each in ordered), initial=0.0)
    return _Steps([each.cpu_millis for each in ordered], list(values))


def _fills(counts: dict[Shape, int]) -> list[float]:
    """For each amount free on a GPU, how much of it is expected to be filled if arriving jobs take it when they fit."""
    odds: dict[int, float] = {}
    total = sum(counts.values())
    for shape, count in counts.items():
        odds[shape.gpu_millis] = odds.get(shape.gpu_millis, 0.0) + count / total
    shares = sorted(odds.items())
    fills = [0.0] * (WHOLE + 1)
    for gap in range(shares[0][0] if shares else WHOLE + 1, WHOLE + 1):
        fitting = shares[: bisect_right(shares, (gap, math.inf))]
        chance = sum([each for _, each in fitting])
        filled = sum([each * (share + fills[gap - share]) for share, each in fitting]) / chance
        fills[gap] = filled * -math.expm1(-GAP_ARRIVALS * chance)
    return fills
