"""How far the forecast is from the real finish, once a fifth of an experiment's jobs have run.

The real scheduler runs each workload on a virtual clock. No job has an estimate, except those of a later stage
that nothing has measured yet.
"""

import argparse
import random
import statistics
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from rota.projections.live.experiment import Attempt
from rota.projections.live.state import State
from rota.scheduler.forecast.estimate import forecast
from rota.scheduler.simulator.clock import SimulatedRun, Simulation
from rota.schemas.journal import facts
from rota.schemas.spec.experiment import ExperimentSpec, GroupSpec, Launch, Shape, TaskSpec
from rota.schemas.spec.grid import Copies
from rota.schemas.spec.inventory import Gpu, Inventory

LAUNCH = Launch([TaskSpec("main", "")])
START_SECONDS = 0.05


class Workload(NamedTuple):
    """A cluster size, an experiment, and a function that draws each job's run time."""

    nodes: int
    groups: dict[str, GroupSpec]
    seconds: Callable[[random.Random, str], float]
    rival: bool = False
    """Whether a second user submits the same experiment."""


def grid(jobs: int, cpus: int = 1, gpus: int = 0, **keys: object) -> GroupSpec:
    return GroupSpec(LAUNCH, Shape(cpus * 1000, gpus=gpus), grid=[Copies(jobs)], **keys)  # type: ignore[arg-type]


def about_a_minute(chance: random.Random, group: str) -> float:
    return chance.uniform(45, 75)


WORKLOADS = {
    "equal jobs": Workload(4, {"work": grid(500)}, lambda *_: 60),
    "varied by a quarter": Workload(4, {"work": grid(500)}, about_a_minute),
    "log-normal, sigma 0.4": Workload(
        4, {"work": grid(1000)}, lambda chance, _: chance.lognormvariate(4, 0.4)
    ),
    "3 CPUs on nodes of 8": Workload(5, {"work": grid(200, cpus=3)}, about_a_minute),
    "max_parallel": Workload(4, {"work": grid(200, max_parallel=5)}, about_a_minute),
    "written out": Workload(4, {f"job{n}": GroupSpec(LAUNCH) for n in range(600)}, about_a_minute),
    "3,000 of mixed sizes": Workload(
        4, {f"job{n}": grid(1, cpus=1 + n % 4) for n in range(3000)}, about_a_minute
    ),
    "30 chains of 100": Workload(
        4, {f"job{n}": grid(1, needs=[f"job{n - 30}"] * (n >= 30)) for n in range(3000)}, about_a_minute
    ),
    "three stages": Workload(
        4,
        {
            "prepare": grid(40),
            "train": grid(300, gpus=1, needs=["prepare"]),
            "report": grid(1, needs=["train"], estimate=600),
        },
        lambda chance, group: chance.uniform(0.8, 1.2) * {"prepare": 20, "train": 200, "report": 600}[group],
    ),
    "beside another user": Workload(4, {"work": grid(500)}, about_a_minute, rival=True),
}


class Trial:
    """One seeded simulation of a workload, which takes a forecast once a fifth of the jobs have succeeded."""

    def __init__(self, workload: Workload, seed: int) -> None:
        self._workload = workload
        self._chance = random.Random(seed)
        self._state = State()
        self._predicted: float | None = None

    def error(self) -> float:
        """Run the simulation, and return the forecast's error as a share of the experiment's duration."""
        simulation, workload = Simulation(self._state, self), self._workload
        inventory = Inventory(8000, 1 << 36, [Gpu(n, f"GPU-{n}", "A100") for n in range(4)])
        simulation.record(
            facts.NodeJoined(0, f"node{n}", "", "", 1, inventory) for n in range(workload.nodes)
        )
        for number in (1, 2) if workload.rival else (1,):
            simulation.record(
                [facts.ExperimentSubmitted(0, number, f"user{number}", ExperimentSpec("", workload.groups))]
            )
        simulation.schedule()
        simulation.advance(float("inf"), self._forecast_once)
        finish = self._state.experiments[1].ended_at
        if self._predicted is None or finish is None:
            raise ValueError("there was no forecast")
        return (self._predicted - finish) / finish

    def run(self, attempt: Attempt) -> SimulatedRun:
        return SimulatedRun(
            START_SECONDS + self._workload.seconds(self._chance, attempt.group), idle_seconds=START_SECONDS
        )

    def stop_seconds(self, attempt: Attempt) -> float:
        return 0.0

    def observe(self, fact: facts.Fact) -> None:
        pass

    def _forecast_once(self) -> None:
        experiment = self._state.experiments[1]
        if self._predicted is None and 5 * experiment.counts.get("succeeded", 0) >= sum(
            experiment.counts.values()
        ):
            finish_at = forecast(self._state, experiment, self._state.now).finish_at
            self._predicted = datetime.fromisoformat(finish_at).timestamp() if finish_at else float("inf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(parser.parse_args().seeds)
    print("workload                  mean error   worst (target: within 10%)")
    for name, workload in WORKLOADS.items():
        errors = [Trial(workload, seed).error() for seed in seeds]
        print(f"{name:25} {statistics.fmean(errors):+10.1%} {max(errors, key=abs):+7.1%}", flush=True)


if __name__ == "__main__":
    main()
