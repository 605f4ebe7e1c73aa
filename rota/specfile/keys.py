"""Every key of an experiment file. Validation, the flags of `rota run` and the manual's tables come from here."""

from typing import Any, Literal, NamedTuple

from rota.schemas.spec.experiment import MAX_JOBS, SyncSpec
from rota.schemas.spec.search import MAX_TRIALS
from rota.specfile.document import Document, Invalid, nearest
from rota.specfile.readers import after, axes, commands, environment, notify, outputs, search
from rota.specfile.readers import values as v


class Key(NamedTuple):
    """One key of an experiment file: its parser, its documentation, and its flag in `rota run`."""

    name: str
    read: v.Reader[Any]
    meaning: str
    default: str = ""
    """The default in words, for the manual. The real defaults are in `rota.schemas.spec.experiment`."""
    metavar: str = "TEXT"
    flag: Literal["value", "list", "pairs", "switch", "none"] = "value"
    """The kind of flag that `rota run` has for this key."""
    aliases: tuple[str, ...] = ()
    """Other spellings of that flag."""


def _resolved_by_client(_: Document) -> None:
    raise Invalid("only `rota submit` and the SDK can resolve this key; send the variables as `env`")


def _sync(value: Document) -> SyncSpec:
    from rota.schemas.http.manifest import check_folders

    given = v.mapping(value, "{folders: [data, models]}")
    v.only_keys(given, ("folders", "ignore"))
    if not given.get("folders"):
        raise Invalid("it names no `folders`; write it like {folders: [data, models]}")
    folders = v.under("folders", lambda named: check_folders(v.listed(v.word)(named)), given["folders"])
    return SyncSpec(folders, v.under("ignore", v.listed(v.word), given.get("ignore") or []))


def _table(*keys: Key) -> dict[str, Key]:
    return {key.name: key for key in keys}


# fmt: off
EXPERIMENT_KEYS = _table(
    Key("name", v.word, "The experiment's display name.", "the file's name"),
    Key("project", v.name, "The project that it counts towards.", "`default`, or a token's only one", "NAME"),
    Key("deadline", v.positive_duration,
        "Time from submission; it drives forecasts and scaling, and stops nothing.", "", "DURATION"),
    Key("notify", notify.notify,
        "The channel to tell of its end, or `{channel: ops, on: [failure, start]}`; several, or `none`.",
        "the owner's default", "CHANNEL"),
    Key("code", v.digest, "A folder to ship to the nodes and run in.", "nothing is shipped", "FOLDER"),
    Key("outputs", v.absolute_path, "The folder for outputs on each node.", "the agent's setting", "FOLDER"),
    Key("sync", _sync, "`{folders: [...], ignore: [...]}`: per-project folders to keep in sync across the nodes.",
        flag="none"),
    Key("defaults", dict, "Job keys for every job. A job's own win; `env`, `labels` and `resources` are merged.",
        flag="none"),
    Key("jobs", dict, "Each job's name and keys.", flag="none"),
)

JOB_KEYS = _table(
    Key("command", commands.command, "A string for a shell, or a list that runs as it is.", flag="none"),
    Key("tasks", commands.tasks,
        "Several commands in order, each with `name`, `command` and `count`. A failure ends the attempt.",
        flag="none"),
    Key("shell", v.word, "The shell that runs a string command.", "bash, else sh", "PROGRAM"),
    Key("needs", v.listed(v.name, commas=True), "Jobs that must end first.", flag="none"),
    Key("after", after.references,
        "Other experiments, or jobs of them, that must end first: `41`, `41/train` or `last`. In place of `when`, "
        "each may add `:success`, `:unsuccessful`, `:always` or `:started`.",
        metavar="REF", flag="list"),
    Key("when", v.choice("success", "failure", "always"),
        "Run after the `success` or `failure` of what it waits for, or `always`; otherwise it is skipped.",
        "`success`", "WHEN"),
    Key("idle_gpu_timeout", v.positive_duration, "Warn, and then stop the job, when its GPUs are idle this long.",
        metavar="DURATION"),
    Key("start_at", v.future_time, "Start no earlier than `22:00`, `+2h` or `2030-01-31T22:00`.", metavar="TIME"),
    Key("paused", v.boolean, "Wait for `rota unpause` before starting.", "`false`", flag="switch"),
    Key("inputs", outputs.inputs,
        "Outputs to copy to the job's node: `prepare`, `fit/*.json`, or `41/prepare` of another experiment.",
        "all that it needs", "JOB", "list"),
    Key("persist", outputs.persist,
        "Copy its outputs to the blob store: `true` when it ends, or `10m` also that often while it runs.",
        "`false`", "WHEN"),
    Key("keep", v.positive_duration,
        "Delete its outputs this long after the experiment ends, unless `rota keep` pins them.",
        "the policy's, or for ever", "DURATION"),
    Key("grid", axes.grid,
        "One job for each combination of values, such as `lr=[0.1,0.01]`, `fold=0..4` or `seed=0..100..10`.",
        metavar="NAME=VALUES", flag="pairs"),
    Key("count", v.whole(1, MAX_JOBS), "This many copies, told apart by `ROTA_INDEX`.", metavar="N"),
    Key("search", search.space,
        "Sample each trial's values from these, such as `lr={log: [1e-5,1]}`, `layers=2..8` or `act=[relu,gelu]`.",
        metavar="NAME=VALUES", flag="pairs"),
    Key("trials", v.whole(1, MAX_TRIALS), "How many trials a search runs.", metavar="N"),
    Key("minimize", search.metric, "The metric whose lowest last value makes a job `GROUP.best`.", metavar="METRIC"),
    Key("maximize", search.metric, "The same, for the highest value.", metavar="METRIC"),
    Key("sampler", v.choice("tpe", "random"), "`tpe` learns from earlier trials, and `random` does not.",
        "`tpe`", "NAME"),
    Key("seed", v.whole(0), "Makes the sampler repeatable.", metavar="N"),
    Key("prune", search.pruning, "Stop unpromising trials: `true`, or `{pruner: halving, first_step: 5}`.",
        "`false`", "RULE"),
    Key("max_parallel", v.whole(1), "The most jobs of the grid that run at once.", metavar="N"),
    Key("max_failures", v.whole(0), "Past this many failures, skip the rest of the grid.", metavar="N"),
    Key("cpus", v.cpu_millis, "CPUs for each rank, such as `4` or `0.5`.", "1", "N"),
    Key("memory", v.size, "Memory for each rank, such as `512M` or `8G`; reserved and enforced.",
        metavar="SIZE"),
    Key("gpus", v.gpus, "GPUs for each rank: `2`, `0.25` of one, or `2..4` for as many as are free.", "0", "N"),
    Key("gpu_model", v.listed(v.word, commas=True), "A model, or several of which any will do, such as `A100`.",
        "any", "MODEL", "list"),
    Key("gpu_memory", v.size, "Only GPUs with this much memory, such as `40G`. With a share of one, the share's size.",
        metavar="SIZE"),
    Key("resources", v.resources, "Countable resources for each rank, such as FPGAs or licences: `{fpga: 1}`.",
        metavar="NAME=N", flag="pairs"),
    Key("ranks", v.ranks, "A gang of `4`, or `2..4`, placed all or none.", "1", "N"),
    Key("placement", v.choice("pack", "one_node", "spread"),
        "Where ranks go: `pack`, `one_node`, or `spread` (one a node).", "`pack`", "HOW"),
    Key("ends_with", v.choice("all", "first"),
        "A gang ends with `all` its ranks, or with its `first`, which stops the others.", "`all`", "WHICH"),
    Key("node", v.listed(v.name, commas=True), "Run only on this node, or on these.", metavar="NAME"),
    Key("exclude", v.listed(v.name, commas=True), "Never run on these nodes.", metavar="NAME", flag="list"),
    Key("labels", v.pairs, "Run only on nodes with these labels.", metavar="NAME=VALUE", flag="pairs"),
    Key("priority", v.whole(-v.MAX_WHOLE), "Higher goes first, and may preempt preemptible jobs.", "0", "N"),
    Key("preemptible", v.boolean, "Jobs of a higher priority may preempt it; it is then requeued.",
        "`false`", flag="switch"),
    Key("time_limit", v.positive_duration, "Stop it after `90s`, `1h30m`, `2d` or `1:30:00`, not counting pauses.",
        metavar="DURATION"),
    Key("on_timeout", v.choice("fail", "succeed", "requeue"),
        "At the time limit: `fail`, `succeed` or `requeue`.", "`fail`", "WHAT"),
    Key("stop_signal", v.signal_name, "The signal that asks the job to stop.", "`TERM`", "SIGNAL"),
    Key("stop_target", v.choice("all", "main"),
        "Which processes get the stop signal: `all`, or only the `main` one. `KILL` reaches all.", "`all`", "WHICH"),
    Key("grace", v.duration, "The time from the stop signal to `KILL`.", "`30s`", "DURATION"),
    Key("warn_signal", v.signal_name, "A signal before the time limit, to save a checkpoint.", metavar="SIGNAL"),
    Key("warn_before", v.positive_duration,
        "How long before the time limit the warning signal is sent.", metavar="DURATION"),
    Key("retries", v.whole(0), "More attempts after a failure.", "0", "N"),
    Key("retry_delay", v.duration, "The wait before each retry.", "`10s`", "DURATION"),
    Key("on_lost", v.choice("requeue", "fail"),
        "When its node is lost: `requeue`, or `fail` for what must never run twice.", "`requeue`", "WHAT"),
    Key("estimate", v.duration, "The expected run time, for forecasts.", metavar="DURATION"),
    Key("env", v.pairs, "Variables, which reach the job exactly as typed.", metavar="NAME=VALUE", flag="pairs"),
    Key("pass_env", _resolved_by_client, "Variables to copy from the submitter, such as `HF_*`.",
        metavar="PATTERN", flag="list"),
    Key("secrets", v.listed(v.identifier, commas=True), "Variables that the node supplies.",
        metavar="NAME", flag="list"),
    Key("token", v.boolean, "Give it `ROTA_URL` and a `ROTA_TOKEN`, to act as its owner in its project.",
        "`false`", flag="switch"),
    Key("environment", environment.environment_file,
        "A `requirements.txt`, `pyproject.toml` or `uv.lock`, to build on each node and put first on `PATH`.",
        "the submitter's", "FILE"),
    Key("setup", commands.command, "A command to run once for each experiment and node, before its jobs.",
        metavar="COMMAND"),
    Key("workdir", v.text, "The folder to run in.", "the code's, or the file's", "FOLDER"),
    Key("ports", v.listed(v.identifier, commas=True), "Free ports: `jupyter` gives `ROTA_PORT_JUPYTER`.",
        metavar="NAME", flag="list"),
    Key("stdin", v.boolean, "Read standard input from the attached client.", "`false`",
        flag="switch", aliases=("-i", "--interactive")),
    Key("tty", v.boolean, "Run on a terminal, to which a client can attach.", "`false`",
        flag="switch", aliases=("-t",)),
    Key("detach_timeout", v.positive_duration,
        "Cancel a job with `stdin` or `tty` when no client has been attached for this long.", "`10m`", "DURATION"),
    Key("image", v.word, "Run in a new container of this image.", metavar="IMAGE"),
    Key("mounts", v.listed(v.mount),
        "Folders to mount in the image's container, as `HOST:CONTAINER` or `HOST:CONTAINER:ro`.",
        metavar="MOUNT", flag="list"),
    Key("shm_size", v.size, "The size of the container's `/dev/shm`.", metavar="SIZE"),
    Key("container", v.word, "Run inside this container, which is already up on a node.", metavar="NAME"),
)

TOP_LEVEL_JOB_KEYS = ("persist", "keep", "environment", "setup", "after")
"""Job keys that are also allowed at the top of a file, where they mean the same as under `defaults`."""

# Other schedulers' names for job keys, used to suggest the right key in an error.
_SUGGESTIONS = {
    "cmd": "command", "run": "command", "script": "command", "args": "command", "steps": "tasks",
    "depends": "needs", "depends_on": "needs", "dependencies": "needs",
    "matrix": "grid", "params": "grid", "array": "count", "cores": "cpus", "mem": "memory", "ram": "memory",
    "timeout": "time_limit", "time": "time_limit", "walltime": "time_limit", "requirements": "environment",
    "cwd": "workdir", "volumes": "mounts", "replicas": "count", "num_nodes": "ranks", "gpu_type": "gpu_model",
    "interactive": "stdin", "terminal": "tty", "pty": "tty",
    "vram": "gpu_memory", "gres": "resources", "licenses": "resources",
    "begin": "start_at", "hold": "paused", "nodelist": "node",
    "minimise": "minimize", "maximise": "maximize", "n_trials": "trials", "pruner": "prune", "sweep": "search",
}
# fmt: on


def unknown_key(key: str, in_job: bool) -> Invalid:
    """The error for an unknown key, which suggests the nearest spelling or the right place."""
    known = JOB_KEYS if in_job else EXPERIMENT_KEYS
    if key in (EXPERIMENT_KEYS if in_job else JOB_KEYS):
        fix = "it belongs at the top of the file" if in_job else "it belongs in a job, or under `defaults`"
        return Invalid(f"there is no such key here; {fix}", (key,))
    near = (in_job and _SUGGESTIONS.get(key.lower())) or nearest(key, known)
    fix = f"did you mean `{near}`?" if near else f"the keys here are {', '.join(known)}"
    return Invalid(f"there is no such key; {fix}", (key,))
