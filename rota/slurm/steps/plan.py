"""From srun's options, and the job's variables that stand in for missing ones, to each node's part of a step."""

import math
import os
import re
from itertools import count

from rota.slurm.errors import SlurmError
from rota.slurm.node import job
from rota.slurm.node.job import Allocation
from rota.slurm.node.tasks import Part
from rota.slurm.steps.layout import Demand, Layout
from rota.slurm.submission import environment, sizing
from rota.slurm.submission.constraints import listed_nodes
from rota.slurm.syntax import hostlists, values
from rota.slurm.syntax.arguments import Options
from rota.slurm.syntax.file_names import file_name

_INHERITED = {
    "SLURM_CPUS_PER_TASK": "cpus-per-task",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_DISTRIBUTION": "distribution",
    "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export",
    "SLURM_GPUS_PER_TASK": "gpus-per-task",
    "SLURM_GPU_BIND": "gpu-bind",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_NTASKS": "ntasks",
    "SLURM_OVERCOMMIT": "overcommit",
    "SLURM_OVERLAP": "overlap",
    "SLURM_UNBUFFEREDIO": "unbuffered",
    "SLURM_STEP_ID": "overlap",  # a step within a step would otherwise wait for the CPUs that its parent holds
}
_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task", "gres", "ntasks-per-gpu")
_OF_ONE_TASK = re.compile(r"%[0-9]*[tnN]")


class Plan:
    """One step of a running job."""

    def __init__(self, given: Options, command: list[str], allocation: Allocation) -> None:
        inherited = {
            name: os.environ[variable] for variable, name in _INHERITED.items() if os.environ.get(variable)
        }
        if given.keys() & {"ntasks-per-node", "ntasks-per-gpu"}:
            inherited.pop("ntasks", None)
        if given.keys() & {"gpus", "gpus-per-node", "gres"}:
            inherited.pop("gpus-per-task", None)
        self.options = options = inherited | given
        self._command, self._allocation = command, allocation
        self.demand = self._demand()
        # Releases of Slurm differ in what a step inherits, so where it does not fit, take the other reading.
        if (
            self._is_too_large
            and "ntasks" not in given
            and (per_node := os.environ.get("SLURM_NTASKS_PER_NODE"))
        ):
            options["ntasks"] = str(
                min(self.demand.tasks, self.demand.nodes * values.whole("ntasks-per-node", per_node))
            )
            self.demand = self._demand()
        if self._is_too_large and "cpus-per-task" not in given:
            options.pop("cpus-per-task", None)
            self.demand = self._demand()
        if options.get("mpi", "none") != "none" and self.demand.tasks > 1:
            raise SlurmError(
                f"Rota has no PMI, so it cannot follow --mpi={options['mpi']}; start the program with mpirun"
            )

    @property
    def _is_too_large(self) -> bool:
        return (
            math.ceil(self.demand.tasks / self.demand.nodes) * self.demand.cpus_per_task
            > self._allocation["cpus"]
        )

    def _demand(self) -> Demand:
        options, allocated = self.options, self._allocation["nodes"]
        required, excluded = listed_nodes(options, "nodelist"), listed_nodes(options, "exclude")
        first = values.whole("relative", options.get("relative", "0"), 0)
        candidates = [name for name in allocated[first:] if name not in excluded]
        if not set(required) <= set(candidates):
            raise SlurmError(
                f"Unable to create step for job {self._allocation['id']}: Requested node configuration is not available"
            )
        least, most = sizing.node_range(options) or (1, len(candidates))
        if least > len(candidates):
            raise SlurmError(f"Only allocated {len(candidates)} nodes asked for {least}")
        nodes, gpus = max(min(most, len(candidates)), len(required)), sizing.read_gpus(options)
        per_node = sizing.number(options, "ntasks-per-node")
        per_gpu = sizing.number(options, "ntasks-per-gpu") * (
            gpus.total or nodes * (gpus.per_node or self._allocation["gpus"])
        )
        tasks = (
            1
            if "pty" in options
            else sizing.number(options, "ntasks") or per_node * nodes or per_gpu or nodes
        )
        nodes = min(nodes, tasks, gpus.total or nodes)
        if per_node and "nodes" not in options:
            nodes = min(nodes, max(math.ceil(tasks / per_node), len(required)))
        # As in Slurm, a step that asks to be kept apart from others, and for no GPUs, takes all of its nodes' GPUs.
        takes_all = options.keys() & {"exact", "exclusive"} and options.keys().isdisjoint(_GPU_OPTIONS)
        return Demand(
            tasks,
            nodes,
            candidates,
            required[:nodes],
            0 if "overcommit" in options else sizing.number(options, "cpus-per-task") or 1,
            self._allocation["gpus"] if takes_all else gpus.per_node or math.ceil(gpus.total / nodes),
            gpus.per_task,
            "overlap" in options or "pty" in options,
        )

    def parts(self, number: int, layout: Layout) -> dict[str, Part]:
        options, tasks = self.options, self.demand.tasks
        env = self.variables(number, layout)
        input = options.get("input", "all")
        output = self.file_pattern("output")
        gpu_options = (options.get(name, "").lower() for name in ("gres", "gpus", "gpus-per-node"))
        wants_no_gpus = any(text in ("none", "0") or text.endswith(":0") for text in gpu_options)
        found = {}
        for at, (name, ids) in enumerate(self._task_ids(layout).items()):
            share = layout[name]
            gpus = share["gpus"] or ([] if wants_no_gpus else None)
            own = {"SLURMD_NODENAME": name, "SLURM_NODEID": str(at), "SLURM_GTIDS": ",".join(map(str, ids))}
            found[name] = Part(
                command=self._command,
                env=env
                | own
                | {
                    "SLURM_CPUS_ON_NODE": str(
                        share["cpus"] if "exact" in options else self._allocation["cpus"]
                    )
                },
                folder=os.path.abspath(options.get("chdir") or "."),
                umask=environment.umask(),
                tasks=ids,
                gpus=gpus,
                bound_gpus=self._bound_gpus(
                    len(ids), self._allocation["gpus"] if gpus is None else len(gpus)
                ),
                readers=[
                    task for task in ids if input == str(task) or not (input.isdigit() or input == "none")
                ],
                input=input if _OF_ONE_TASK.search(input) else None,
                output=output if _OF_ONE_TASK.search(output) else None,
                error=error if _OF_ONE_TASK.search(error := self.file_pattern("error") or output) else None,
                append=self.appends,
                label_width=len(str(tasks - 1)) if "label" in options else 0,
                whole_lines=tasks > 1 and "unbuffered" not in options,
                kills_on_bad_exit=options.get("kill-on-bad-exit", "0") != "0",
                wait=values.whole("wait", options.get("wait", "0"), 0),
            )
        return found

    @property
    def appends(self) -> bool:
        return self.options.get("open-mode", "").lower().startswith("a")

    def file_pattern(self, stream: str) -> str:
        """The pattern of --output, --error or --input, or nothing if it names no file."""
        pattern = self.options.get(stream, "")
        if pattern.isdigit() and stream != "input":
            raise SlurmError(f"Rota cannot keep the --{stream} of one task alone; use a file name with %t")
        return (
            ""
            if pattern in ("all", "-") or pattern.isdigit()
            else os.devnull
            if pattern == "none"
            else pattern
        )

    def shared_file(self, stream: str, env: dict[str, str]) -> str | None:
        """The file that srun itself opens for a stream of all tasks."""
        pattern = self.file_pattern(stream)
        return file_name(pattern, env) if pattern and not _OF_ONE_TASK.search(pattern) else None

    def variables(self, number: int, layout: Layout) -> dict[str, str]:
        options, tasks = self.options, str(self.demand.tasks)
        counts = job.counted([share["tasks"] for share in layout.values()])
        env = environment.for_step(options.get("export", "")) | {
            **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), str(number)),
            "SLURM_STEP_NODELIST": hostlists.compress(layout),
            "SLURM_STEP_NUM_NODES": str(len(layout)),
            "SLURM_STEP_NUM_TASKS": tasks,
            "SLURM_STEP_TASKS_PER_NODE": counts,
        }
        if "preserve-env" not in options:
            env |= {"SLURM_NNODES": str(len(layout)), "SLURM_TASKS_PER_NODE": counts}
            env |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), tasks)
        for name in options.keys() & {"cpus-per-task", "ntasks-per-node", "job-name"}:
            env[f"SLURM_{name.upper().replace('-', '_')}"] = options[name]
        return env

    def _bound_gpus(self, tasks: int, gpus: int) -> list[list[int]] | None:
        """Follow --gpu-bind, or the binding that --gpus-per-task or --ntasks-per-gpu implies."""
        per_gpu, per_task = (
            self.options.get("ntasks-per-gpu") or os.environ.get("SLURM_NTASKS_PER_GPU"),
            self.demand.gpus_per_task,
        )
        implied = f"per_task:{per_task}" if per_task else f"single:{per_gpu}" if per_gpu else "none"
        given = self.options.get("gpu-bind", "").removeprefix("verbose").lstrip(",")
        kind, _, value = (implied if given in ("", "closest") else given).partition(":")
        if kind == "none" or not gpus:
            return None
        if kind == "map_gpu":
            listed = [values.whole("gpu-bind", each, 0) for each in value.split(",")]
            return [[listed[task % len(listed)] % gpus] for task in range(tasks)]
        if kind == "single":
            return [[task // values.whole("gpu-bind", value) % gpus] for task in range(tasks)]
        if kind == "per_task":
            size = values.whole("gpu-bind", value)
            return [
                sorted({at % gpus for at in range(task * size, (task + 1) * size)}) for task in range(tasks)
            ]
        raise SlurmError(
            f"Rota cannot follow --gpu-bind={given}; use none, single:N, per_task:N or map_gpu:LIST"
        )

    def _task_ids(self, layout: Layout) -> dict[str, list[int]]:
        distribution = re.split("[:,=]", self.options.get("distribution", "block"))[0]
        if distribution == "cyclic":
            return {name: list(range(at, self.demand.tasks, len(layout))) for at, name in enumerate(layout)}
        if distribution not in ("block", "*", "", "Pack", "NoPack", "pack", "nopack"):
            raise SlurmError(f"Rota cannot follow --distribution={distribution}; use block or cyclic")
        ids = count()
        return {name: [next(ids) for _ in range(share["tasks"])] for name, share in layout.items()}
