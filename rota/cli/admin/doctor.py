"""`rota doctor`: check the cluster and this machine, and write a file for a bug report."""

import sys
import time
from contextlib import suppress
from pathlib import Path

import click

from rota.cli.display.findings import print_findings
from rota.cli.display.output import json_option, note, print_json
from rota.cli.errors import FAILED, UNREACHABLE, Failure
from rota.doctor.machine import NO_LOGIN, with_local_findings
from rota.local.home import Home
from rota.schemas.http.doctor import Diagnosis, Finding
from rota.sdk.client import Client
from rota.sdk.diagnosis import unreached
from rota.sdk.errors import RotaError

INCOMPLETE = 4
MAX_LOGS = 32


@click.command()
@click.option(
    "--bundle",
    is_flag=False,
    flag_value="",
    metavar="[FILE]",
    help="Also write a file for a bug report, without secrets. Default: rota-doctor-TIME.json.",
)
@click.option(
    "--log",
    "logs",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Add the end of this log to the bundle. May be repeated.",
)
@json_option
def doctor(bundle: str | None, logs: tuple[Path, ...], as_json: bool) -> None:
    """Check the whole cluster, and say how to fix what is wrong.

    It checks problems, nodes, versions, clocks, disks and certificates, and for admins Kafka's settings, the last
    backup, and who could read Rota's secrets. On a server it also works while the cluster is down.

    The exit status is 1 after a warning or an error, 3 if no gateway ran its checks, and 4 if nothing wrong
    was found but a check got no answer.

    \b
    Example:
      rota doctor --bundle report.json
    """
    if logs and bundle is None:
        raise Failure("--log adds a log to the bundle; give --bundle too.")
    if len(logs) > MAX_LOGS:
        raise Failure(f"A bundle takes up to {MAX_LOGS} logs; give --log fewer times.")
    home, client = Home(), None
    try:
        client = Client(patience=0)
        diagnosis = client.doctor()
    except RotaError as error:
        diagnosis = unreached(
            [Finding.of_error("problems", "error", NO_LOGIN, str(error), "Run `rota login`.")]
        )
    diagnosis = with_local_findings(diagnosis, home, client.http.urls if client else [])
    print_json(diagnosis) if as_json else print_findings(diagnosis.findings)
    if bundle is not None:
        target = Path(bundle or time.strftime("rota-doctor-%Y%m%d-%H%M%S.json"))
        _write_bundle(target, diagnosis, client, home, logs)
    if not diagnosis.reached:
        sys.exit(UNREACHABLE)
    sys.exit({"ok": 0, "unknown": INCOMPLETE}.get(diagnosis.severity, FAILED))


def _write_bundle(
    target: Path, diagnosis: Diagnosis, client: Client | None, home: Home, logs: tuple[Path, ...]
) -> None:
    from rota.doctor import bundle

    status = None
    with suppress(RotaError):
        status = client.status() if client and diagnosis.reached else None
    for text in bundle.write(
        target, diagnosis, status, home, logs, client.http.login.token if client else ""
    ):
        note(text)
    note(f"Wrote {target}. It names users, machines and paths, so read it before you share it.")
