"""Format states, counts, times and resources as short text, the same in every command."""

import shlex
import time
from collections.abc import Iterable, Mapping
from datetime import datetime

from rota.cli.display.output import Styled
from rota.schemas import views
from rota.schemas.base.ids import JOB_OUTCOMES, JobState
from rota.schemas.base.signals import LINUX_SIGNALS
from rota.schemas.base.units import format_duration, format_size, format_time, plural

_COLOURS = {
    **dict.fromkeys(("succeeded", "ready"), "green"),
    **dict.fromkeys(("failed", "lost", "unreachable"), "red"),
    **dict.fromkeys(("running", "starting"), "cyan"),
    **dict.fromkeys(("paused", "stopping", "draining", "drained", "held"), "yellow"),
    **dict.fromkeys(("cancelled", "skipped", "blocked"), "dim"),
}
_COUNT_ORDER: tuple[JobState, ...] = (
    *JOB_OUTCOMES,
    "stopping",
    "running",
    "starting",
    "paused",
    "queued",
    "blocked",
)
_REASONS = {
    "timeout": "reached its time limit",
    "idle": "left its GPUs idle",
    "oom": "ran out of memory",
    "start_error": "could not start",
    "declined": "its node could not start it, and no retry was used",
    "node_lost": "its node was lost",
    "signal": "killed by a signal",
}


def state(name: str) -> Styled:
    return Styled(name, _COLOURS.get(name))


def counts(by_state: Mapping[JobState, int]) -> str:
    return ", ".join(f"{by_state[name]:,} {name}" for name in _COUNT_ORDER if by_state.get(name))


def ended(by_state: Mapping[JobState, int]) -> int:
    return sum(by_state.get(name, 0) for name in JOB_OUTCOMES)


def unix(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def local(timestamp: str | None) -> str:
    return format_time(unix(timestamp)) if timestamp else ""


def relative(timestamp: str) -> str:
    offset = unix(timestamp) - time.time()
    rounded = format_duration(round(abs(offset)))
    return f"in {rounded}" if offset >= 0.5 else f"{rounded} ago" if offset <= -0.5 else "now"


def moment(timestamp: str | None) -> str:
    return f"{local(timestamp)} ({relative(timestamp)})" if timestamp else ""


def duration(seconds: float | None) -> str:
    return "" if seconds is None else format_duration(seconds)


def size(size_bytes: float | None) -> str:
    return "" if size_bytes is None else format_size(size_bytes)


def percent(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.0%}"


def pairs(values: Mapping[str, object]) -> str:
    return " ".join(
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in values.items()
    )


def some(names: Iterable[str], most: int = 3) -> str:
    listed = list(dict.fromkeys(names))
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def command(typed: str | list[str] | None) -> str:
    return shlex.join(typed) if isinstance(typed, list) else (typed or "").strip()


def ending(reason: str | None, exit_code: int | None, message: str) -> str:
    """Why an attempt or a job ended, unless it simply succeeded."""
    if reason == "exit" and not message:
        return f"exit code {exit_code}" if exit_code else ""
    if reason == "signal" and not message and 0 < (number := (exit_code or 0) - 128) <= len(LINUX_SIGNALS):
        return f"killed by SIG{LINUX_SIGNALS[number - 1]}"
    if reason == "declined" and message:
        return f"not started, and no retry used: {message.rstrip('.')}"
    return message.rstrip(".") or _REASONS.get(reason or "", reason or "")


def best(objective: views.Objective) -> str:
    """The best job of a search or a grid, with its score and parameters."""
    if objective.best is None or objective.score is None:
        return ""
    return f"{objective.best}: {pairs({objective.metric: objective.score})}" + (
        f", with {pairs(objective.params)}" if objective.params else ""
    )


def job_state(job: views.Job | views.Result) -> Styled:
    """A job's state, in which a pruned trial is told from one that ran to its end."""
    is_pruned = job.pruned if isinstance(job, views.Result) else job.reason == "pruned"
    return Styled("pruned", "dim") if is_pruned else state(job.state)


def resources(requested: views.Resources) -> str:
    kind = ", ".join(filter(None, (" or ".join(requested.gpu_models), size(requested.gpu_memory))))
    gpus = plural(requested.gpus, "GPU") + (f" ({kind})" if kind else "")
    parts = [plural(requested.cpus, "CPU"), size(requested.memory or None), gpus if requested.gpus else ""]
    parts += [f"{count:,} {name}" for name, count in requested.resources.items()]
    each = ", ".join(filter(None, parts))
    return each if requested.ranks == 1 else f"{requested.ranks} ranks, each with {each}"


def deadline(experiment: views.ExperimentSummary) -> str:
    """The deadline with the time left or, once the experiment has ended, how early or late it was."""
    if not (experiment.deadline_at and experiment.ended_at):
        return moment(experiment.deadline_at)
    spare = unix(experiment.deadline_at) - unix(experiment.ended_at)
    side = "before" if spare >= 0 else "after"
    return f"{local(experiment.deadline_at)} (it ended {duration(abs(spare))} {side})"


def forecast(experiment: views.ExperimentSummary, past: bool = False) -> str:
    """The forecast in words, or "" if the experiment has ended or there is none. `past` gives absolute times."""
    expected = experiment.forecast
    if experiment.ended_at:
        return ""
    parts = []
    if expected.finish_at and past:
        parts.append(f"ends {local(expected.finish_at)}")
    elif expected.finish_at:
        parts.append(
            f"ends {relative(expected.finish_at) if unix(expected.finish_at) > time.time() + 1 else 'soon'}"
        )
    if expected.late:
        parts.append("after its deadline")
    if expected.nodes_needed and (expected.late or expected.nodes_needed > 1):
        parts.append(f"needs {plural(expected.nodes_needed, 'node')} to be on time")
    return ", ".join(parts)


def idle_gpus(idle: list[views.IdleGpu]) -> list[str]:
    return [
        f"{gpu.user} holds GPU {gpu.index} of {gpu.node} with {gpu.job}, idle for {duration(gpu.idle_seconds)}."
        for gpu in idle
    ]
