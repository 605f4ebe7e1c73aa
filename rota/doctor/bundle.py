"""The file of `rota doctor --bundle`: indented JSON, so that its owner can read it before sending it."""

import json
import platform
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from rota.config.catalog import CLASSES
from rota.config.redaction import Redactor, shown_settings
from rota.doctor.home_settings import settings_of
from rota.doctor.known_secrets import KnownSecrets
from rota.doctor.log_tail import log_tail
from rota.fs.atomic import replacing
from rota.local.home import Home
from rota.schemas.base import codec
from rota.schemas.base.errors import ReportableError
from rota.schemas.http.doctor import Diagnosis
from rota.schemas.views import Status

FORMAT_VERSION = 1
TAIL_LINES = 500
MAX_LINE_CHARACTERS = 2000

_PACKAGES = ("confluent-kafka", "docker", "faust-streaming", "msgspec", "starlette", "uvicorn")


def write(
    target: Path, diagnosis: Diagnosis, status: Status | None, home: Home, logs: Iterable[Path], token: str
) -> list[str]:
    """Write the report, and return notes on what it lacks. `token` is the caller's, and is left out too."""
    known, notes = KnownSecrets(home), []
    redactor = Redactor([*known.values, token])
    tails = {}
    for path in dict.fromkeys([*sorted(home.logs.glob("*.log")), *logs]):
        try:
            # Lines are shortened only after redaction, since half of a secret would not be recognised.
            lines = redactor.text(log_tail(path)).splitlines()[-TAIL_LINES:]
            tails[str(path)] = [line[:MAX_LINE_CHARACTERS] for line in lines]
        except OSError as error:
            notes.append(f"{path} could not be read ({error.strerror}).")
    if not tails:
        notes.append(f"There are no logs in {home.logs}; run this on a server, or add one with --log FILE.")
    elif known.gaps:
        gaps = "; ".join(dict.fromkeys(known.gaps))
        notes.append(
            f"Read the logs before you share them. These secrets were sought only by their form: {gaps}."
        )
    findings: list[dict[str, Any]] = [codec.to_document(each) for each in diagnosis.findings]
    for finding in findings:
        finding.update({key: redactor.document(finding[key]) for key in ("message", "fix")})
    document = {
        "format": FORMAT_VERSION,
        "time": diagnosis.time,
        "severity": diagnosis.severity,
        "notes": notes,
        "versions": diagnosis.versions | _local_versions(),
        "findings": findings,
        "status": redactor.document(codec.to_document(status)) if status else None,
        "settings": redactor.document({"gateway": diagnosis.settings, "this_machine": _local_settings(home)}),
        "logs": tails,
    }
    with replacing(target, 0o600) as file:
        file.write(json.dumps(document, indent=1).encode() + b"\n")
    return notes


def _local_versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "system": platform.platform()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def _local_settings(home: Home) -> dict[str, str]:
    """A class of settings that cannot be loaded is left out. A finding gives the reason."""
    found = {}
    for cls in CLASSES.values():
        with suppress(ReportableError, OSError):
            found.update(shown_settings(settings_of(home, cls)))
    return found
