"""Render how much of its requests a finished job used, and what to request next time."""

from collections.abc import Callable

from rota.cli.display import words
from rota.cli.display.output import table
from rota.schemas.http.efficiency import Efficiency, ResourceUse


def efficiency_section(found: Efficiency | None) -> list[str]:
    if found is None:
        return []
    resources: list[tuple[str, str, ResourceUse, Callable[[float], str]]] = [
        ("CPUs, mean", "--cpus", found.cpus, _count),
        ("memory, peak", "--memory", found.memory, words.size),
        *[("GPUs, mean", "--gpus", found.gpus, _count)] * bool(found.gpus.requested),
        ("time", "--time-limit", found.time, words.duration),
    ]
    rows = [
        (
            name,
            "" if use.requested is None else show(use.requested),
            "not measured" if use.used is None else show(use.used),
            words.percent(use.used / use.requested) if use.requested and use.used is not None else "",
            "" if use.suggested is None else f"{flag} {show(use.suggested)}",
        )
        for name, flag, use, show in resources
    ]
    return table(("RESOURCE", ">REQUESTED", ">USED", ">SHARE", "NEXT TIME"), rows)


def _count(value: float) -> str:
    return f"{round(value, 2):g}"
