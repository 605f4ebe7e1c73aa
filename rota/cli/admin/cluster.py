"""Commands that run a whole cluster on this machine: `up`, `down` and `demo`."""

import contextlib
import logging
import os
import sys
import time
from typing import Any

import click

from rota.cli.admin.roles import require_extras
from rota.cli.admin.settings import Sectioned, settings_options
from rota.cli.admin.status import print_status
from rota.cli.display.output import json_option, note, print_json, say
from rota.cli.errors import FAILED, UNREACHABLE, Failure
from rota.config.catalog import CLASSES, refuse_unknown_keys
from rota.config.load import load
from rota.config.up import BrokerSettings, UpSettings
from rota.local.home import Home
from rota.schemas.views import Changed, ExperimentSummary
from rota.sdk.client import Client
from rota.sdk.errors import Refused

ROLES = [settings for settings in CLASSES.values() if settings is not BrokerSettings]
CANCEL_WAIT_SECONDS = 300.0
_POLL_SECONDS = 0.1


@click.command(cls=Sectioned)
@click.option("--detach", "-d", is_flag=True, help="Return when the cluster is ready, and leave it running.")
@click.option("--save", is_flag=True, help="After a successful start, save the other flags in rota.toml.")
@settings_options(*ROLES)
@json_option
def up(detach: bool, save: bool, as_json: bool, **flags: Any) -> None:
    """Start Kafka, a processor, a gateway and an agent, and restart any that dies.

    Each flag is also a ROTA_* variable, and a key in rota.toml in ROTA_HOME. A flag applies to one start,
    unless --save writes it to that file. Those that say where data is, such as --blobs, are remembered.

    \b
    Example:
      rota up --detach
      rota up --detach --listen 0.0.0.0 --save
    """
    _check_before_starting(flags)
    if detach:
        from rota.local.daemon import start_detached

        start_detached(flags, note)
        if save:
            _save_flags(flags)
        _announce(as_json, "`rota down` stops it.")
        return
    from rota.local.cluster import supervised

    with contextlib.suppress(KeyboardInterrupt), supervised(flags, note) as cluster:
        cluster.start_kafka()
        cluster.start_roles()
        if save:
            _save_flags(flags)
        _announce(as_json, "Ctrl-C stops it, and leaves running tasks alone.")
        cluster.serve()


@click.command()
@click.option("--cancel", is_flag=True, help="First cancel all unfinished work, and wait for it to stop.")
@json_option
def down(cancel: bool, as_json: bool) -> None:
    """Stop what `rota up` started. Running tasks continue, and the next `rota up` reattaches to them.

    \b
    Example:
      rota down --cancel
    """
    from rota.local import running

    home = Home()
    cancelled = _cancel_everything(home) if cancel else []
    stopped = running.stop(home)
    if as_json:
        print_json({"stopped": stopped, "cancelled": cancelled})
    else:
        say("Rota is down." if stopped else f"Nothing was running in {home.folder}.")


@click.command(cls=Sectioned)
@click.option("--exit", "then_exit", is_flag=True, help="Stop the cluster when the example has ended.")
@settings_options(*ROLES)
@json_option
def demo(then_exit: bool, as_json: bool, **flags: Any) -> None:
    """Start a cluster, train small networks on it, and stay up so that you can open the dashboard.

    A cluster that is already up in this home is used, and left running.

    \b
    Example:
      rota demo
    """
    _check_before_starting(flags)
    from rota.cli.admin.demo import prefer_usual_port, run_example
    from rota.local import running
    from rota.local.cluster import supervised

    if running.is_up(Home()):
        sys.exit(run_example(_own_client(), as_json))
    with supervised(prefer_usual_port(flags), note) as cluster:
        cluster.start_kafka()
        cluster.start_roles()
        outcome = run_example(_own_client(), as_json)
        if outcome == 0 and not then_exit:
            with contextlib.suppress(KeyboardInterrupt):
                note("The cluster stays up until Ctrl-C.")
                cluster.serve()
    sys.exit(outcome)


def _check_before_starting(flags: dict[str, Any]) -> None:
    refuse_unknown_keys(Home().folder)
    require_extras("server", *([] if load(UpSettings, flags).no_agent else ["agent"]))
    logging.basicConfig(format="%(message)s")


def _save_flags(flags: dict[str, Any]) -> None:
    """Write the flags to rota.toml. Call this only after a successful start, so that no bad value is saved."""
    from rota.local.last_start import plain_flags
    from rota.local.settings_file import save_settings

    if not (values := plain_flags(flags)):
        note("No flag was given, so --save has written nothing")
        return
    try:
        note(f"Saved {', '.join(values)} in {save_settings(Home().folder, values)}")
    except OSError as error:  # the cluster is already up, so this is only a warning
        note(f"The flags were not saved in {Home().folder / 'rota.toml'}: {error.strerror}")
        return
    for key in values:
        if os.environ.get(variable := f"ROTA_{key.upper()}"):
            note(f"{variable} is set, and takes precedence over the saved {key}")


def _own_client() -> Client:
    """A client of the cluster that runs in this home, ignoring ROTA_URL and client.json."""
    run = Home().last_run()
    if run is None:
        raise Failure("Rota is still starting; try again in a moment.", UNREACHABLE)
    authority = run.shared["agent"].get("ROTA_GATEWAY_AUTHORITY")
    return Client(run.url, run.shared["server"]["ROTA_ADMIN_TOKEN"], authority=authority)


def _announce(as_json: bool, how_to_stop: str) -> None:
    client = _own_client()
    print_status(client, as_json)
    note(f"Rota is up. {how_to_stop}")
    if client.http.login.url.startswith("https"):
        note("To add a machine, run `rota join-token`.")


def _require_servers(home: Home) -> None:
    """Fail unless every process that a cancel needs is running.

    They outlive a killed supervisor, but are then not restarted, so each has to be checked.
    """
    from rota.local.running import is_up, orphans

    if is_up(home):
        return
    run, alive = home.last_run(), orphans(home)
    if run is None or not alive:
        raise Failure(
            "Rota is not up, so nothing can be cancelled; run `rota up --detach` first.", UNREACHABLE
        )
    if stopped := [name for name in run.processes if name not in alive]:
        raise Failure(
            f"The supervisor was killed, and the {' and the '.join(stopped)} process has stopped too, so nothing "
            "can be cancelled; run `rota up --detach` first, or `rota down` without --cancel.",
            UNREACHABLE,
        )


def _cancel_everything(home: Home) -> list[int]:
    _require_servers(home)
    http = _own_client().http

    def unfinished() -> list[int]:
        lists = (
            http.pages("/v1/experiments", ExperimentSummary, state=state) for state in ("queued", "running")
        )
        return sorted({experiment.id for found in lists for experiment in found})

    cancelled = unfinished()
    for number in cancelled:
        with contextlib.suppress(Refused):  # the experiment has ended meanwhile
            http.call("POST", f"/v1/experiments/{number}/cancel", Changed)
    if cancelled:
        note(f"Waiting for {len(cancelled)} cancelled experiments to stop")
    deadline = time.monotonic() + CANCEL_WAIT_SECONDS
    while left := unfinished():
        if time.monotonic() > deadline:
            raise Failure(
                f"Experiment {left[0]} has not stopped, so Rota stays up; see `rota why {left[0]}`, "
                "or run `rota down` without --cancel.",
                FAILED,
            )
        time.sleep(_POLL_SECONDS)
    return cancelled
