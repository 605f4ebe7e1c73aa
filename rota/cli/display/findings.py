"""Printing the findings of `rota doctor` and `rota agent --check`."""

import shutil
import sys
import textwrap
from collections import Counter

import click

from rota.cli.display.output import paint, safe
from rota.schemas.base.units import listed, plural
from rota.schemas.http.doctor import Finding

_COLOURS = {"ok": "green", "skipped": "dim", "unknown": "magenta", "warning": "yellow", "error": "red"}
_SEVERITY_COLUMNS, _CHECK_COLUMNS = 9, 14


def print_findings(found: list[Finding]) -> None:
    """Checks that were left out for one reason share a line."""
    alike: dict[tuple[str, str], list[Finding]] = {}
    for finding in found:
        alike.setdefault((finding.severity, finding.message), []).append(finding)
    for first, *others in sorted(alike.values(), key=lambda findings: len(findings) > 1):
        checks = f" ({', '.join(each.check for each in (first, *others))})" if others else ""
        lines = _wrapped(first.message.removesuffix(".") + f"{checks}.")
        lines += _wrapped(f"Fix: {first.fix}") if first.fix else []
        label = paint(first.severity.ljust(_SEVERITY_COLUMNS), _COLOURS[first.severity])
        label += paint(("the rest" if others else first.check).ljust(_CHECK_COLUMNS), "bold")
        click.echo(label + ("\n" + " " * (_SEVERITY_COLUMNS + _CHECK_COLUMNS)).join(lines))
    click.echo(f"\n{_summary(found)}")


def _wrapped(text: str) -> list[str]:
    if not sys.stdout.isatty():
        return [safe(text)]
    columns = max(40, shutil.get_terminal_size().columns - _SEVERITY_COLUMNS - _CHECK_COLUMNS)
    return textwrap.wrap(safe(text), columns, break_long_words=False, break_on_hyphens=False)


def _summary(found: list[Finding]) -> str:
    counts = Counter[str](finding.severity for finding in found)
    parts = [plural(counts[severity], severity) for severity in ("error", "warning") if counts[severity]]
    summary = f"Found {listed(parts)}." if parts else "Found nothing wrong."
    unchecked = counts["unknown"] + counts["skipped"]
    return f"{summary} {plural(unchecked, 'thing')} could not be checked." if unchecked else summary
