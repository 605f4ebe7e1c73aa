"""The keys of a Rota job that Slurm's options for time, priority, arrays and resources stand for."""

import time
from datetime import UTC, datetime

from rota.slurm.submission.sizing import Size
from rota.slurm.syntax import values
from rota.slurm.syntax.arguments import Options
from rota.slurm.syntax.job_ids import parse_array

Keys = dict[str, object]
DEFAULT_WARNING_SECONDS = 60


def time_limit(options: Options) -> int | None:
    return values.time_limit("time", options["time"]) if "time" in options else None


def warning(options: Options) -> tuple[str, bool, int] | None:
    """Of `--signal`: the signal, whether it is for the batch shell, and how many seconds before the time limit."""
    if "signal" not in options:
        return None
    flags, _, rest = options["signal"].rpartition(":")
    name, at, lead = rest.partition("@")
    if flags.upper().strip("RB:"):
        raise values.invalid("signal", options["signal"], "USR1@60 or B:USR1@60")
    seconds, limit = (
        max(1, values.whole("signal", lead, 0)) if at else DEFAULT_WARNING_SECONDS,
        time_limit(options),
    )
    # Hydra asks for 120 s whatever the limit. A signal at the very start would end a job before it had a handler.
    return (
        values.signal_name("signal", name),
        "B" in flags.upper(),
        seconds if seconds < (limit or 1e9) else (limit or 0) // 2,
    )


def scheduling(options: Options) -> Keys:
    keys: Keys = {}
    if limit := time_limit(options):
        keys["time_limit"] = f"{limit // 60}m"
    if "begin" in options:
        seconds = values.instant("begin", options["begin"], time.time(), is_future=True)
        keys["start_at"] = datetime.fromtimestamp(seconds, UTC).isoformat()
    if "nice" in options:
        keys["priority"] = -values.whole("nice", options["nice"] or "100", -(10**9))
    if "priority" in options:
        keys["priority"] = values.whole("priority", options["priority"], 0)
    if "hold" in options:
        keys["paused"] = True
    if "no-requeue" in options:
        keys["on_lost"] = "fail"
    if "array" in options:
        ids, at_once = parse_array(options["array"])
        step = f"..{ids.step}" if isinstance(ids, range) and ids.step > 1 else ""
        axis = f"{ids[0]}..{ids[-1]}{step}" if isinstance(ids, range) and len(ids) > 1 else list(ids)
        keys["grid"] = {"SLURM_ARRAY_TASK_ID": axis}
        if at_once:
            keys["max_parallel"] = at_once
    return keys


def resources(size: Size) -> Keys:
    keys: Keys = {"cpus": size.cpus}
    if size.megabytes:
        keys["memory"] = values.format_size(size.megabytes * values.MEGABYTE)
    if size.gpus:
        keys["gpus"] = size.gpus
    if size.gpus and size.gpu_model:
        keys["gpu_model"] = size.gpu_model
    if size.max_nodes > 1:
        ranks = size.nodes if size.nodes == size.max_nodes else f"{size.nodes}..{size.max_nodes}"
        keys |= {"ranks": ranks, "placement": "spread"}
    return keys
