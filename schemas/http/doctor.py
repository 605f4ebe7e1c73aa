"""What `rota doctor` reports."""

import re
from collections.abc import Iterable
from typing import Literal, Self

from msgspec import Struct

Severity = Literal["ok", "skipped", "unknown", "warning", "error"]
"""`skipped` cannot be checked with this token or from this machine. `unknown` was tried, and gave no answer."""
SEVERITIES: tuple[Severity, ...] = ("ok", "skipped", "unknown", "warning", "error")

CHECKS = (
    "problems",
    "nodes",
    "versions",
    "clocks",
    "disks",
    "certificates",
    "kafka",
    "backup",
    "secrets",
    "credentials",
)

MAX_CLOCK_OFFSET_SECONDS = 5.0
CERTIFICATE_WARNING_SECONDS = 30 * 86_400


class Finding(Struct):
    """One result of a check."""

    check: str
    """One of `CHECKS`. Releases may add checks."""
    severity: Severity
    code: str
    """A name for the condition, such as `node_clock`, which scripts may rely on. The message may change."""
    message: str
    fix: str | None = None
    """What to do. Only a finding that is `ok` has none."""
    nodes: list[str] = []
    """Every node that it is about. The message names only the first few."""
    server: str | None = None
    """The gateway's host name, if another gateway might find otherwise."""

    @classmethod
    def of_error(cls, check: str, severity: Severity, code: str, text: str, fix: str) -> Self:
        """Split an error's text into its cause and its fix. `fix` is used if the text gives none."""
        cause, *rest = re.split(r"; |(?<=\.) (?=[A-Z])", text, maxsplit=1)
        advice = rest[0][:1].upper() + rest[0][1:] if rest else fix
        return cls(check, severity, code, cause.rstrip(".") + ".", advice)


class Diagnosis(Struct, kw_only=True):
    """The findings of all checks, each of which has at least one."""

    severity: Severity
    """The worst of the findings' severities, with `skipped` counted as `ok`."""
    findings: list[Finding]
    time: str
    """When the checks ended, by the clock of the gateway or client that ran them."""
    seconds: float
    """How long they took."""
    versions: dict[str, str]
    """The release of each part that reported one, such as `leader` or `agents`."""
    settings: dict[str, str] = {}
    """For admins, the gateway's settings without their secrets."""
    reached: bool = True
    """False if no gateway ran its checks."""


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Without repeats, by check and then worst first."""
    places = {check: place for place, check in enumerate(CHECKS)}
    distinct = {(each.check, each.message): each for each in findings}.values()
    return sorted(
        distinct, key=lambda each: (places.get(each.check, len(CHECKS)), -SEVERITIES.index(each.severity))
    )


def worst(findings: Iterable[Finding]) -> Severity:
    counted = (each.severity for each in findings if each.severity != "skipped")
    return max(counted, key=SEVERITIES.index, default="ok")
