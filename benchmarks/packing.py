"""How much of a GPU cluster gets allocated, on Alibaba's 2023 trace (Weng et al., USENIX ATC 2023).

The workload is shuffled and topped up with random draws until it asks for all the GPUs. Pods are placed one at a
time, none ends, and one that does not fit is dropped. The checker and best fit share no code with the scheduler.
"""

import argparse
import csv
import random
import resource
import statistics
import time
from pathlib import Path
from typing import NamedTuple

from rota.scheduler.simulator.trace import Trace
from rota.schemas.spec.experiment import GroupSpec, Launch, Shape, TaskSpec
from rota.schemas.spec.inventory import Gpu, Inventory
from rota.specfile.formats.traces import TraceJob

PUBLISHED = {  # best fit and FGD: means of ten seeds, in percent
    "default": (92.86, 95.23),
    "multigpu50": (95.62, 97.09),
    "gpushare100": (84.62, 86.64),
    "gpuspec33": (80.40, 87.84),
    "cpu250": (91.21, 93.20),
}
MIB = 1 << 20


class Machine(NamedTuple):
    """A node of the trace, with CPUs in thousandths and memory in MiB."""

    cpu: int
    memory: int
    gpus: int
    model: str


class Pod(NamedTuple):
    """A request of the trace. `share` is in thousandths of each GPU, and `models` are those that it accepts."""

    cpu: int
    memory: int
    gpus: int
    share: int
    models: tuple[str, ...]


Placements = dict[int, tuple[str, list[int]]]
"""Each placed pod's node and GPU indices, by its position in the arrival sequence."""


def read_machines(folder: Path) -> dict[str, Machine]:
    with (folder / "openb_node_list_gpu_node.csv").open() as file:
        return {
            row["sn"]: Machine(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["gpu"]), row["model"])
            for row in csv.DictReader(file)
        }


def read_pods(folder: Path, workload: str) -> list[Pod]:
    with (folder / f"openb_pod_list_{workload}.csv").open() as file:
        return [
            Pod(
                *(int(row[column]) for column in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")),
                tuple(filter(None, row.get("gpu_spec", "").split("|"))),
            )
            for row in csv.DictReader(file)
        ]


def arrivals(machines: dict[str, Machine], pods: list[Pod], seed: int) -> list[Pod]:
    """The pods in order of arrival, up to the last at which GPU demand still rounds to 100% of capacity."""
    chance = random.Random(seed)
    shuffled = chance.sample(pods, len(pods))
    capacity = 1000 * sum(machine.gpus for machine in machines.values())
    sequence, demand = [], 0
    while True:
        pod = shuffled.pop() if shuffled else chance.choice(pods)
        demand += pod.gpus * pod.share
        if round(100 * demand / capacity) > 100:
            return sequence
        sequence.append(pod)


def score(machines: dict[str, Machine], sequence: list[Pod], placements: Placements) -> float:
    """The percentage of GPU capacity that is allocated. Raises ValueError if a placement breaks a rule."""
    free = {name: [each.cpu, each.memory, [1000] * each.gpus] for name, each in machines.items()}
    capacity = 1000 * sum(machine.gpus for machine in machines.values())
    demand, allocated, samples = 0, 0, []
    for number, pod in enumerate(sequence):
        demand += pod.gpus * pod.share
        if number in placements:
            name, indices = placements[number]
            left = free[name]
            left[0] -= pod.cpu
            left[1] -= pod.memory
            for index in indices:
                left[2][index] -= pod.share
            wrong_model = pod.models and machines[name].model not in pod.models
            if (
                min(left[0], left[1], *left[2]) < 0
                or wrong_model
                or not len(indices) == len(set(indices)) == pod.gpus
            ):
                raise ValueError(f"pod {number} does not fit on {name}")
            allocated += pod.gpus * pod.share
        if round(100 * demand / capacity) == 100:
            samples.append(100 * allocated / capacity)
    return statistics.fmean(samples)


def best_fit(machines: dict[str, Machine], sequence: list[Pod]) -> Placements:
    """The baseline: the node with the least free, weighing CPUs and GPUs equally, and its fullest GPUs that fit."""
    free = {name: [each.cpu, each.memory, [1000] * each.gpus] for name, each in machines.items()}
    most_cpu = max(each.cpu for each in machines.values())
    most_gpu = 1000 * max(each.gpus for each in machines.values())
    slack = {name: each.cpu / most_cpu + 1000 * each.gpus / most_gpu for name, each in machines.items()}
    placements: Placements = {}
    for number, pod in enumerate(sequence):
        for name in sorted(slack, key=slack.__getitem__):
            cpu, memory, gpus = free[name]
            if (
                cpu < pod.cpu
                or memory < pod.memory
                or (pod.models and machines[name].model not in pod.models)
            ):
                continue
            usable = sorted((left, index) for index, left in enumerate(gpus) if left >= pod.share)
            if len(usable) >= pod.gpus:
                placements[number] = name, [index for _, index in usable[: pod.gpus]]
                for index in placements[number][1]:
                    gpus[index] -= pod.share
                free[name][:2] = cpu - pod.cpu, memory - pod.memory
                slack[name] = free[name][0] / most_cpu + sum(gpus) / most_gpu
                break
    return placements


def rota(machines: dict[str, Machine], sequence: list[Pod]) -> Placements:
    """Rota's placements, as `rota simulate --no-queue` makes them."""
    nodes = {
        name: Inventory(
            each.cpu, each.memory * MIB, [Gpu(n, f"GPU-{n}", each.model) for n in range(each.gpus)]
        )
        for name, each in machines.items()
    }
    launch = Launch([TaskSpec("main", "")])
    specs = {
        pod: GroupSpec(
            launch, Shape(pod.cpu, pod.memory * MIB, pod.gpus, None, pod.share or 1000, pod.models)
        )
        for pod in sequence
    }
    trace = Trace(
        nodes, [TraceJob(str(n), n, None, specs[pod]) for n, pod in enumerate(sequence)], queue=False
    )
    trace.play()
    return {int(each.name): (each.ranks[0].node, each.ranks[0].gpus) for each in trace.placements}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the trace's openb_*.csv files")
    parser.add_argument("--seeds", type=int, default=1, help="the published figures are means of 10")
    parser.add_argument("--first-seed", type=int, default=42)
    parser.add_argument("--workload", action="append", choices=PUBLISHED, help="default: all five")
    parser.add_argument("--no-best-fit", action="store_true")
    options = parser.parse_args()
    machines = read_machines(options.folder)
    print("workload     best fit (published)   Rota    FGD, the target   slowest run (target 20 s)")
    for workload in options.workload or PUBLISHED:
        pods, plain, ours, seconds = read_pods(options.folder, workload), [], [], 0.0
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            sequence = arrivals(machines, pods, seed)
            if not options.no_best_fit:
                plain.append(score(machines, sequence, best_fit(machines, sequence)))
            began = time.process_time()
            placements = rota(machines, sequence)
            seconds = max(seconds, time.process_time() - began)
            ours.append(score(machines, sequence, placements))
        published, target = PUBLISHED[workload]
        baseline, mean = f"{statistics.fmean(plain):.2f}" if plain else "-", statistics.fmean(ours)
        print(
            f"{workload:12} {baseline:>8} ({published:.2f})       {mean:.2f}   {target:.2f} ({mean - target:+.2f})"
            f"     {seconds:.1f} s of CPU",
            flush=True,
        )
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB (target 500)")


if __name__ == "__main__":
    main()
