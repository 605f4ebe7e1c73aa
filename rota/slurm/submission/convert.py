"""`rota convert`: a batch script as an experiment file, which needs none of Slurm's commands."""

import os
import re
import shlex

from rota.slurm.errors import SlurmError
from rota.slurm.submission import job_keys, mail, sizing
from rota.slurm.submission import options as job_options
from rota.slurm.submission import script as scripts
from rota.slurm.submission.constraints import listed_nodes
from rota.slurm.submission.dependencies import CONDITIONS
from rota.slurm.submission.job_keys import Keys
from rota.slurm.syntax.arguments import Options, items
from rota.slurm.syntax.job_ids import parse_array

_SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
_FROM_ROTA = {
    "SLURM_JOB_ID": "$ROTA_EXPERIMENT",
    "SLURM_JOBID": "$ROTA_EXPERIMENT",
    "SLURM_ARRAY_JOB_ID": "$ROTA_EXPERIMENT",
    "SLURM_SUBMIT_DIR": '"$PWD"',
    "SLURMD_NODENAME": "$ROTA_NODE",
    "SLURM_PROCID": "${RANK:-0}",
    "SLURM_RESTART_COUNT": "$((ROTA_ATTEMPT - 1))",
}
_TASKS_OWN_ID = "$ROTA_EXPERIMENT$(printf %04d $ROTA_INDEX)"
_DROPPED = {
    "output": "`rota logs` has the output",
    "error": "`rota logs` has the output",
    "input": "redirect the input in the command",
    "constraint": "name the nodes' labels under `labels`",
    "exclusive": "ask for all of a node's `cpus`",
    "nodefile": "list the nodes under `node`",
}
_OF_NO_EFFECT = ("cpus-per-task", "kill-on-bad-exit", "label", "quiet", "unbuffered", "verbose", "wait")
_SRUN = re.compile(r"^([ \t]*(?:exec[ \t]+)?)srun[ \t]+((?:.*\\\n)*.*)", re.MULTILINE)
_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s"'\\])+""")


def convert(script: str, name: str) -> tuple[dict[str, object], list[str]]:
    """The experiment, and warnings about what it does not carry over. Raises SlurmError."""
    options = job_options.merged(scripts.directives(script, job_options.parser("sbatch", "")))
    told_on, untold = mail.events(options)
    ignored = job_options.check("sbatch", options) + untold
    warnings = [f"Ignoring {', '.join(ignored)}."] * bool(ignored)
    warnings += (f"--{name} is left out: {fix}." for name, fix in _DROPPED.items() if name in options)
    shebang, *lines = script.split("\n")
    body = "\n".join(line for line in lines if not scripts.is_directive(line))
    commands = [_command_of(match[2]) for match in _SRUN.finditer(body)]
    if has_steps := bool(commands) and all(commands):
        body = _SRUN.sub(lambda match: f"{match[1]}{_command_of(match[2])}", body)
    size = sizing.size(options, 1, list)
    keys = job_keys.scheduling(options) | _resources(options, size, has_steps) | _others(options, warnings)
    if "ranks" in keys:
        warnings.append("Every rank runs the whole command. Guard what must happen once with [ $RANK = 0 ].")
    interpreter = shebang[2:].strip().removeprefix("/usr/bin/env ").removeprefix("-S ").strip()
    if interpreter not in ("bash", "/bin/bash", "/usr/bin/bash"):
        keys["shell"] = interpreter
    name = options.get("job-name") or name
    mentioned = list(dict.fromkeys(re.findall(r"\bSLURMD?_[A-Z_]+", body)))
    known = _fixed_variables(options, size, name)
    if env := {each: known[each] for each in mentioned if each in known} | _assignments(options):
        keys["env"] = env
    is_shell = os.path.basename((interpreter.split() or [""])[0]) in _SHELLS
    if not is_shell:
        warnings.append(f"The script is now the text after `{interpreter} -c`, and not a file of its own.")
    exported = [each for each in mentioned if each in _FROM_ROTA and is_shell]
    lacking = [each for each in mentioned if each not in (*known, *exported, "SLURM_ARRAY_TASK_ID")]
    lacking += dict.fromkeys(
        re.findall(r"^[^#\n]*?\b(srun|sbatch|scontrol|squeue|scancel|sacct)\b", body, re.MULTILINE)
    )
    if lacking:
        warnings.append(f"The command still uses {', '.join(lacking)}, which only a job of sbatch has.")
    warnings.append(
        "A job does not get the submitter's whole environment; name what it needs under `pass_env`."
    )
    of_task = dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), _TASKS_OWN_ID) if "array" in options else {}
    command = (
        "".join(f"export {each}={(_FROM_ROTA | of_task)[each]}\n" for each in exported)
        + body.strip("\n")
        + "\n"
    )
    top = {"name": name} | ({"project": options["account"]} if "account" in options else {})
    if told_on:
        warnings.append(
            "`notify` tells your default channel; set one with `rota notify default`, or add `channel`."
        )
    told = {"notify": {"on": told_on}} if told_on else {}
    return {**top, **told, "jobs": {"main": keys | {"command": command}}}, warnings


def _command_of(arguments: str) -> str | None:
    """The command after srun's options, if it runs as all of the job's tasks, as each rank of a gang would run it."""
    words = list(_WORD.finditer(arguments))
    try:
        options, rest = job_options.parser("srun", "").parse(
            ["".join(shlex.split(word[0])) for word in words]
        )
        ignored = job_options.check("srun", options)
    except (SlurmError, ValueError):
        return None
    has_effect = any(name not in _OF_NO_EFFECT and f"--{name}" not in ignored for name in options)
    # A variable there may hold more options.
    if not rest or has_effect or rest[0].startswith("$") or arguments.rstrip().endswith("&"):
        return None
    return arguments[words[-len(rest)].start() :]


def _resources(options: Options, size: sizing.Size, has_steps: bool) -> Keys:
    """A script that starts its tasks with srun becomes a gang with one rank for each task."""
    per_node = -(-(size.tasks or 1) // size.nodes)
    if not has_steps or per_node == 1:
        return job_keys.resources(size)
    share = size._replace(cpus=-(-size.cpus // per_node), megabytes=-(-(size.megabytes or 0) // per_node))
    keys = job_keys.resources(share) | {
        "ranks": size.tasks,
        "placement": "one_node" if "nodes" in options and size.nodes == 1 else "pack",
    }
    if size.gpus:
        keys["gpus"] = size.gpus // per_node or int(1000 * size.gpus / per_node) / 1000
    return keys


def _others(options: Options, warnings: list[str]) -> Keys:
    keys: Keys = {}
    if len(partitions := items(options, "partition")) == 1:
        keys["labels"] = {"partition": partitions[0]}
        warnings.append(
            f"It runs only on nodes with the label partition={partitions[0]}; remove `labels` if none has it."
        )
    elif partitions:
        warnings.append(
            "--partition is left out, since `labels` cannot name several; list the nodes under `node`."
        )
    for key, name in (("node", "nodelist"), ("exclude", "exclude")):
        if name in options:
            keys[key] = listed_nodes(options, name)
    if "chdir" in options:
        keys["workdir"] = options["chdir"]
    if warning := job_keys.warning(options):
        keys |= {"warn_signal": warning[0], "warn_before": f"{warning[2]}s"}
        warnings.append(
            f"{warning[0]} goes to every process that handles it, whether the shell or its commands."
        )
    after: list[str] = []
    for clause in items(options, "dependency"):
        kind, *ids = clause.split(":")
        if kind not in CONDITIONS or not all(map(str.isdecimal, ids)):
            raise SlurmError(
                f"The dependency {clause[:100]!r} has no counterpart; remove it, and use `needs` or `after`"
            )
        after += (f"{id}:{CONDITIONS[kind]}" for id in ids)
    return keys | ({"after": after} if after else {})


def _assignments(options: Options) -> dict[str, object]:
    pairs = (item.partition("=") for item in items(options, "export"))
    return {name: value for name, equals, value in pairs if equals}


def _fixed_variables(options: Options, size: sizing.Size, name: str) -> dict[str, object]:
    found: dict[str, object] = {
        "SLURM_JOB_NAME": name,
        "SLURM_CPUS_PER_TASK": options.get("cpus-per-task", 1),
        "SLURM_CPUS_ON_NODE": size.cpus,
        "SLURM_GPUS_ON_NODE": size.gpus,
        "SLURM_MEM_PER_NODE": size.megabytes or 0,
        "SLURM_NTASKS_PER_NODE": -(-(size.tasks or 1) // size.nodes),
        **dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), size.nodes),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), size.tasks or size.nodes),
    }
    if "array" in options:
        ids = parse_array(options["array"])[0]
        found |= {
            "SLURM_ARRAY_TASK_MIN": ids[0],
            "SLURM_ARRAY_TASK_MAX": ids[-1],
            "SLURM_ARRAY_TASK_COUNT": len(ids),
        }
    return found
