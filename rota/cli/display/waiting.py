"""Tell the user when a command is delayed by a problem of the cluster, such as a missing leader."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rota.cli.display.output import safe
from rota.cli.display.screen import Screen
from rota.schemas import views
from rota.sdk.errors import RotaError, Unreachable
from rota.sdk.login import Login
from rota.sdk.transport import Transport

FIRST_CHECK_SECONDS = 2.0
CHECK_SECONDS = 3.0
ANSWER_SECONDS = 11.0
"""The timeout of a status request. It outlasts a starting gateway's delay, so that its explanation arrives."""

_DELAYING_PROBLEMS = ("no_leader", "role_down", "role_restarting", "lag")


@contextmanager
def explaining_waits() -> Iterator[None]:
    """From the command's first request on, check the cluster's status in the background."""
    ended = threading.Event()

    def start(login: Login) -> None:
        Transport.on_request = None
        threading.Thread(target=_watch, args=(login, ended), name="status", daemon=True).start()

    Transport.on_request = start
    try:
        yield
    finally:
        Transport.on_request = None
        ended.set()


def _watch(login: Login, ended: threading.Event) -> None:
    """Poll the cluster's status until `ended`. Each kind of problem is reported once each time it appears."""
    http, pause_s = Transport(login, patience_seconds=0), FIRST_CHECK_SECONDS
    http.answer_seconds = ANSWER_SECONDS
    reported: dict[str, str] = {}
    while not ended.wait(pause_s):
        found, pause_s = dict(_delays(http)), CHECK_SECONDS
        if not ended.is_set():
            _report([text for kind, text in found.items() if kind not in reported], found)
        reported = found


def _delays(http: Transport) -> Iterator[tuple[str, str]]:
    try:
        problems = http.call("GET", "/v1/status", views.Status).problems
    except Unreachable as error:
        yield "gateway", f"Waiting for the gateway. {error}"
    except RotaError:  # the command's own request will report this error
        return
    else:
        for problem in problems:
            if problem.kind in _DELAYING_PROBLEMS:
                lead = (
                    "Waiting for the scheduler."
                    if problem.kind == "no_leader"
                    else "The cluster has a problem."
                )
                yield problem.kind, f"{lead} {problem.message}"


def _report(new_messages: list[str], current: dict[str, str]) -> None:
    if not Screen.show_notices(list(map(safe, current.values()))):
        for text in new_messages:
            # Bypass sys.stderr: a daemon thread must not hold its lock when the interpreter exits.
            os.write(2, f"rota: {safe(text)}\n".encode())
