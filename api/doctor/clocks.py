"""Check the clocks of the nodes, the leader and the gateway against Kafka's."""

from collections.abc import Iterator, Mapping

from rota.api.doctor.wording import named
from rota.schemas.base.units import format_duration, plural
from rota.schemas.http.doctor import MAX_CLOCK_OFFSET_SECONDS, Finding

_FIX = "Turn on time synchronisation there and on Kafka's brokers: `timedatectl set-ntp true`."
NO_READINGS_FIX = "Try again in a few seconds. If it lasts, read the logs of the agent and the processor."


def _words(offset_s: float) -> str:
    return f"{format_duration(abs(offset_s))} {'ahead of' if offset_s > 0 else 'behind'} Kafka's"


def server_finding(server: str, offset_s: float | None) -> Finding:
    """`server` is such as `the leader`."""
    if offset_s is None:
        message = f"The clock of {server} is measured by the leader's ticks, and none with a time has come."
        return Finding("clocks", "unknown", "server_clock", message, "Start or upgrade `rota processor`.")
    if abs(offset_s) > MAX_CLOCK_OFFSET_SECONDS:
        message = f"The clock of {server} is {_words(offset_s)}."
        return Finding("clocks", "warning", "server_clock", message, _FIX)
    message = f"The clock of {server} is within {format_duration(max(abs(offset_s), 0.1))} of Kafka's."
    return Finding("clocks", "ok", "server_clock", message)


def node_findings(offsets_s: Mapping[str, float | None]) -> Iterator[Finding]:
    known = {name: offset for name, offset in offsets_s.items() if offset is not None}
    wrong = sorted(name for name, offset in known.items() if abs(offset) > MAX_CLOCK_OFFSET_SECONDS)
    if unread := sorted(offsets_s.keys() - known.keys()):
        message = f"There is no recent reading of the clock of {named(unread)}."
        yield Finding("clocks", "unknown", "node_clock", message, NO_READINGS_FIX, unread)
    if not known:
        return
    furthest = max(known, key=lambda name: abs(known[name]))
    if wrong:
        message = f"The clock of node {furthest} is {_words(known[furthest])}."
        if len(wrong) > 1:
            message = f"The clocks of {named(wrong)} are wrong. {message}"
        yield Finding("clocks", "warning", "node_clock", message, _FIX, wrong)
    else:
        bound = format_duration(max(abs(known[furthest]), 0.1))
        yield Finding(
            "clocks", "ok", "node_clock", f"{plural(len(known), 'node')} within {bound} of Kafka's clock."
        )


def unstamped_finding(topics: list[str]) -> Finding:
    return Finding(
        "clocks",
        "unknown",
        "no_broker_time",
        f"Kafka does not stamp {' and '.join(topics)} with its own time, so there is none to compare clocks with.",
        "Set message.timestamp.type=LogAppendTime there.",
    )
