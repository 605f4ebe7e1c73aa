"""One job of sbatch, salloc or srun, as an experiment with one group."""

import json
import os
import socket
from collections import Counter
from functools import cache
from typing import NamedTuple

from rota.schemas import views
from rota.sdk.client import Client
from rota.sdk.errors import Refused
from rota.sdk.uploads import attach
from rota.slurm.errors import SlurmError
from rota.slurm.listing.jobs import FORMAT
from rota.slurm.listing.nodes import CLUSTER
from rota.slurm.node import job as node_job
from rota.slurm.submission import dependencies, environment, job_keys, mail, sizing
from rota.slurm.submission.constraints import Constraints
from rota.slurm.syntax import values
from rota.slurm.syntax.arguments import Options
from rota.slurm.syntax.job_ids import parse_array

_COPIED = {
    "cpus-per-gpu": "SLURM_CPUS_PER_GPU",
    "cpus-per-task": "SLURM_CPUS_PER_TASK",
    "dependency": "SLURM_JOB_DEPENDENCY",
    "distribution": "SLURM_DISTRIBUTION",
    "export": "SLURM_EXPORT_ENV",
    "gpu-bind": "SLURM_GPU_BIND",
    "gpus": "SLURM_GPUS",
    "gpus-per-node": "SLURM_GPUS_PER_NODE",
    "gpus-per-task": "SLURM_GPUS_PER_TASK",
    "ntasks-per-gpu": "SLURM_NTASKS_PER_GPU",
    "ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "qos": "SLURM_JOB_QOS",
}
"""The options whose value a job finds in a variable."""
_TAGGED = (
    "array",
    "comment",
    "constraint",
    "cpus-per-task",
    "exclude",
    "nodelist",
    "no-requeue",
    "qos",
    "wckey",
)
"""The options that squeue, sacct and scontrol show as they were given."""


class Script(NamedTuple):
    """A batch script. `path` is empty if it came from standard input or --wrap."""

    text: str
    arguments: list[str]
    path: str


class Request:
    """A job that is ready to be submitted."""

    def __init__(self, client: Client, options: Options, name: str, script: Script | None) -> None:
        self._client, self._options, self._script = client, options, script
        self._name = options.get("job-name", "").strip() or name
        self._folder = os.path.abspath(options.get("chdir") or ".")
        self.group = "batch" if script else "allocation"
        self._keys = job_keys.scheduling(options)
        self._warning = job_keys.warning(options)
        if options.get("open-mode", "a")[:1].lower() not in ("a", "t"):
            raise values.invalid("open-mode", options["open-mode"], "append or truncate")
        self._constraints = constraints = Constraints(options, cache(client.nodes))
        self.ignored = constraints.ignored
        self.size = sizing.size(options, len(constraints.required), constraints.candidates)
        if constraints.required and self.size.max_nodes > len(constraints.required):
            raise SlurmError(
                "Rota takes --nodelist as the job's only nodes; list as many as --nodes asks for"
            )
        if self.size.megabytes == 0 or options.get("exclusive") in ("", "exclusive"):
            self.size = self._whole_nodes(self.size)
        elif "exclusive" in options:
            self.ignored.append(f"--exclusive={options['exclusive']}")
        self._keys |= job_keys.resources(self.size) | constraints.job_keys()
        self._dependencies = dependencies.resolve(
            client, options.get("dependency", ""), self._name, is_array="array" in options
        )
        self.variables = self._variables()
        self._notify, ignored = mail.notify(client, options, self.variables["SLURM_JOB_ACCOUNT"])
        self.ignored += ignored

    def submit(self) -> views.Submitted:
        options, http = self._options, self._client.http
        blob = attach(http, json.dumps(self._for_nodes()).encode())
        keys = self._keys | {
            "command": node_job.python_command("supervisor"),
            "token": True,
            "stop_target": "main",
            "ends_with": "first",
            "after": self._dependencies.after,
        }
        if self._warning:
            keys |= {"warn_signal": node_job.WARNING_SIGNAL, "warn_before": f"{self._warning[2]}s"}
        if self._script is None:
            keys["on_lost"] = "fail"  # its client cannot start its work again
        jobs = len(parse_array(options["array"])[0]) if "array" in options else 1
        document = {
            "name": self._name,
            "project": options.get("account") or None,
            "jobs": {self.group: keys},
            **({"notify": self._notify} if self._notify else {}),
            "submission": {
                "folder": self._folder,
                "folder_optional": True,
                "tags": self._tags() | {"attachment": blob},
                "attachments": {self.group: {node_job.JOB_VARIABLE: [[blob, jobs]]}},
            },
        }
        try:
            return http.call("POST", "/v1/experiments", views.Submitted, document)
        except Refused as error:
            raise SlurmError(f"Batch job submission failed: {error}") from None

    def _whole_nodes(self, size: sizing.Size) -> sizing.Size:
        """Grow a job to the size of its nodes. Its ranks must be alike, so it gets the commonest size that fits."""
        candidates = self._constraints.candidates()
        kinds = {node.name: (int(node.cpus), len(node.gpus)) for node in candidates if size.fits(node)}
        if not kinds:
            raise SlurmError("Requested node configuration is not available: no node is large enough")
        [((cpus, gpus), _)] = Counter(kinds.values()).most_common(1)
        alike = [node for node in candidates if kinds.get(node.name) == (cpus, gpus)]
        if len(alike) < len(candidates):
            self._constraints.limit_to(alike)
        if size.megabytes == 0:
            size = size._replace(megabytes=min(node.memory for node in alike) // values.MEGABYTE)
        return size._replace(cpus=cpus, gpus=gpus) if "exclusive" in self._options else size

    def _variables(self) -> dict[str, str]:
        options, size, status = self._options, self.size, self._client.status()
        only_project = status.projects[0] if len(status.projects) == 1 else "default"
        found = {
            "SLURM_CLUSTER_NAME": CLUSTER,
            "SLURM_CPUS_ON_NODE": size.cpus,
            "SLURM_GPUS_ON_NODE": size.gpus,
            "SLURM_JOB_ACCOUNT": options.get("account") or only_project,
            "SLURM_JOB_NAME": self._name,
            "SLURM_JOB_PARTITION": self._constraints.partition.partition(",")[0],
            "SLURM_JOB_QOS": "normal",
            "SLURM_JOB_USER": status.user,
            "SLURM_NTASKS": size.tasks,
            "SLURM_OVERCOMMIT": int("overcommit" in options),
            "SLURM_SUBMIT_DIR": os.getcwd(),
            "SLURM_SUBMIT_HOST": socket.gethostname(),
            **{variable: options[name] for name, variable in _COPIED.items() if name in options},
        }
        if "mem" in options:
            found["SLURM_MEM_PER_NODE"] = size.megabytes
        for name in options.keys() & {"mem-per-cpu", "mem-per-gpu"}:
            found[f"SLURM_{name.upper().replace('-', '_')}"] = values.megabytes(name, options[name])
        if "array" in options:
            ids = parse_array(options["array"])[0]
            step = ids.step if isinstance(ids, range) else 1
            about = {"MIN": ids[0], "MAX": ids[-1], "COUNT": len(ids), "STEP": step}
            found |= {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in about.items()}
        return {name: str(value) for name, value in found.items() if value}

    def _streams(self) -> tuple[str, str, str]:
        options = self._options
        given = [options.get(name, "") for name in ("input", "output", "error")]
        input, output, error = (os.devnull if name.lower() == "none" else name for name in given)
        output = output or ("slurm-%A_%a.out" if "array" in options else "slurm-%j.out")
        return input or os.devnull, output, error or output

    def _for_nodes(self) -> node_job.Submitted:
        options, script, (input, output, error) = self._options, self._script, self._streams()
        return node_job.Submitted(
            script=script.text if script else None,
            arguments=script.arguments if script else [],
            env=environment.for_job(options.get("export", "")) if script else {},
            variables=self.variables,
            umask=environment.umask(),
            input=input,
            output=output,
            error=error,
            append=options.get("open-mode", "").lower().startswith("a"),
            signal=self._warning[0] if self._warning else None,
            signals_shell=bool(self._warning and self._warning[1]),
            time_limit=job_keys.time_limit(options),
            asks_gateway=self.size.max_nodes > 1 or self.size.gpus > 0,
            corresponding=self._dependencies.corresponding,
        )

    def _tags(self) -> dict[str, str]:
        """What anyone in the project may see of the job. Its variables and arguments are not among it."""
        tags = {name: self._options[name] for name in _TAGGED if name in self._options}
        tags |= {"format": FORMAT, "folder": self._folder, "partition": self._constraints.partition}
        if self.size.tasks:
            tags["ntasks"] = str(self.size.tasks)
        if self._script:
            tags |= dict(
                zip(("input", "output", "error"), self._streams(), strict=True), command=self._script.path
            )
        return {name: os.fsencode(value).decode(errors="replace") for name, value in tags.items()}
