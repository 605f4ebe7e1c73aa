"""Which room, and which of its GPUs, a rank should take: those where it destroys the least worth.

A room's *worth* is how much of its free GPU the jobs still to come can use, supposing that they look like those
submitted so far. The idea is that of Fragmentation Gradient Descent (Weng et al., USENIX ATC 2023). Here the shapes
are learnt as they come, those that few GPUs can run count for more, and a GPU is worth less beside too few CPUs.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from rota.projections.live.state import State
from rota.scheduler.fit import Device, FreeResources, model_matches, usable_gpus
from rota.schemas.spec.experiment import WHOLE, Shape

Score = tuple[float, ...]
"""Lower is better."""

POPULARITY_POWER = 0.7
"""Below 1, so that one huge grid does not hide every other shape."""
RELEARN_GROWTH = 1.5
RELEARN_EXPERIMENTS = 10_000
"""Worth is worked out again when submissions or nodes have grown by that factor, or after this many."""
GAP_WEIGHT = 2.0
"""How much the filling of gaps on GPUs counts, beside whether jobs fit at all."""
CHANCES = 50
"""How many jobs are supposed to come by and try a gap on a GPU."""
TIGHTNESS = 1e-5
"""For each free thousandth, so that between equals the fuller node wins and whole nodes stay free."""
MAX_CHOICES = 100_000


class _Demand(NamedTuple):
    cpu_millis: int
    gpus: int
    gpu_millis: int
    weight: float


class _Steps(NamedTuple):
    """Worth by free CPU: `values[n]` holds once the first `n` thresholds are met."""

    thresholds: list[int]
    values: list[float]


class _Proportion:
    """How far an amount of CPU or memory for each free GPU covers what jobs ask for."""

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
    def __init__(self) -> None:
        self._learnt_at = (0, 0, 0, 0)
        """How many experiments, jobs, shapes and nodes there were."""
        self._seen = (0, 0)
        self._study({}, {})

    def learn(self, state: State) -> bool:
        """Take in what has been submitted. True when earlier scores no longer hold."""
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
        supply: dict[str, int] = {}
        for node in state.nodes.values():
            for gpu in node.inventory.gpus:
                supply[gpu.model] = supply.get(gpu.model, 0) + 1
        self._study(state.shapes, supply)
        return True

    def choose(self, room: FreeResources, shape: Shape) -> tuple[Score, tuple[Device, ...]]:
        """For a room that the rank fits in."""
        gpus = room.gpus
        if not gpus:
            return (0.0, room.cpu_millis), ()
        key = (room, shape)
        if (known := self._choices.get(key)) is not None:
            return known
        if len(self._choices) >= MAX_CHOICES:
            self._choices.clear()
            self._rooms.clear()
        if (measured := self._rooms.get(room)) is None:
            free = room.gpu_millis
            worth = self._worth(room.cpu_millis, room.memory_bytes, gpus)
            measured = self._rooms[room] = worth + TIGHTNESS * free
        cpu_millis, memory_bytes = room.cpu_millis - shape.cpu_millis, room.memory_bytes - shape.memory_bytes
        best, chosen = -math.inf, gpus[:0]
        for devices in _options(room, shape):
            left = list(gpus)
            for device in devices:
                left.remove(device)
                if device[0] > shape.gpu_millis:
                    left.append((device[0] - shape.gpu_millis, device[1]))
            if (worth := self._worth(cpu_millis, memory_bytes, left)) > best:
                best, chosen = worth, devices
        choice = self._choices[key] = (round(measured - best, 9), room.cpu_millis), chosen
        return choice

    def _worth(self, cpu_millis: int, memory_bytes: int, gpus: Iterable[Device]) -> float:
        free = whole = 0
        single = gaps = 0.0
        model, known = "", self._devices
        for device in gpus:
            thresholds, values, gap = known.get(device) or self._device(device)
            usable = values[bisect_right(thresholds, cpu_millis)]
            single += usable
            gaps += gap * usable
            free += device[0]
            if device[0] == WHOLE:
                whole, model = whole + 1, device[1]
        if not free:
            return 0.0
        cover = min(self._cpus.cover(cpu_millis / free), self._memory.cover(memory_bytes / free))
        worth = single * cover + GAP_WEIGHT * gaps
        if whole > 1:
            thresholds, values = self._several.get((whole, model)) or self._together(whole, model)
            worth += values[bisect_right(thresholds, cpu_millis)]
        return worth

    def _study(self, shapes: dict[Shape, int], supply: dict[str, int]) -> None:
        counts = {shape: count for shape, count in shapes.items() if shape.gpus and shape.node is None}
        # A small share counts for more, since a gap that takes it takes several.
        weights = {
            shape: count**POPULARITY_POWER * WHOLE / shape.gpu_millis for shape, count in counts.items()
        }
        total, all_gpus = sum(weights.values()), sum(supply.values())
        self._demands: dict[tuple[str, ...], list[_Demand]] = {}
        for shape, weight in weights.items():
            if suited := sum(
                gpus for model, gpus in supply.items() if model_matches(model, shape.gpu_models)
            ):
                demand = _Demand(
                    shape.cpu_millis, shape.gpus, shape.gpu_millis, weight / total * all_gpus / suited
                )
                self._demands.setdefault(shape.gpu_models, []).append(demand)
        sizes = [(shape, shape.gpus * shape.gpu_millis, count) for shape, count in counts.items()]
        self._cpus = _Proportion([(shape.cpu_millis / size, size * count) for shape, size, count in sizes])
        self._memory = _Proportion(
            [(shape.memory_bytes / size, size * count) for shape, size, count in sizes]
        )
        self._fills = _fills(counts)
        self._devices: dict[Device, tuple[list[int], list[float], float]] = {}
        self._several: dict[tuple[int, str], _Steps] = {}
        self._rooms: dict[FreeResources, float] = {}
        self._choices: dict[tuple[FreeResources, Shape], tuple[Score, tuple[Device, ...]]] = {}

    def _device(self, device: Device) -> tuple[list[int], list[float], float]:
        """What jobs of one GPU or less make of it, and beside that, how well their shares would fill it."""
        free, model = device
        steps = _steps((d for d in self._for(model) if d.gpus == 1 and d.gpu_millis <= free), free)
        gap = self._fills[free] / steps.values[-1] if steps.values[-1] else 0.0
        self._devices[device] = *steps, gap
        return self._devices[device]

    def _together(self, whole: int, model: str) -> _Steps:
        """What jobs of several GPUs make of that many whole ones."""
        self._several[whole, model] = _steps(
            (d for d in self._for(model) if 1 < d.gpus <= whole), whole * WHOLE
        )
        return self._several[whole, model]

    def _for(self, model: str) -> list[_Demand]:
        return [
            each for wanted, found in self._demands.items() if model_matches(model, wanted) for each in found
        ]


def _options(room: FreeResources, shape: Shape) -> list[tuple[Device, ...]]:
    """The sets of GPUs that are worth comparing. Several GPUs are of one model, if any model has enough."""
    if not shape.gpus:
        return [()]
    usable = usable_gpus(room, shape)
    alike = [(device,) * shape.gpus for device in dict.fromkeys(usable) if usable.count(device) >= shape.gpus]
    return alike or [tuple(usable[: shape.gpus])]


def _steps(demands: Iterable[_Demand], gpu_millis: int) -> _Steps:
    ordered = sorted(demands)
    values = accumulate((each.weight * gpu_millis for each in ordered), initial=0.0)
    return _Steps([each.cpu_millis for each in ordered], list(values))


def _fills(counts: dict[Shape, int]) -> list[float]:
    """For each size of gap on a GPU, how much of it is filled in the end if passing jobs take it as they fit."""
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
        fills[gap] = filled * -math.expm1(-CHANCES * chance)
    return fills
