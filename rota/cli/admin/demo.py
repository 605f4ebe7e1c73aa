"""What `rota demo` does once a cluster is up."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import click

from rota.cli.display.output import note
from rota.cli.work.wait import follow
from rota.config.gateway import GatewaySettings
from rota.config.load import load
from rota.local import example
from rota.local.home import Home
from rota.local.ports import is_free
from rota.sdk.client import Client


def prefer_usual_port(flags: dict[str, Any]) -> dict[str, Any]:
    """Switch to any free port if the default one is taken, so that the demo still starts."""
    gateway = load(GatewaySettings, flags)
    taken = gateway.port == GatewaySettings().port and not is_free(gateway.port, gateway.listen)
    return {**flags, "port": 0} if taken else flags


def run_example(client: Client, as_json: bool) -> int:
    """Submit the example, follow it and print its report. Returns the exit status."""
    folder = Home().folder / "example"
    folder.mkdir(exist_ok=True)
    for source in Path(example.__file__).parent.glob("spirals.*"):
        shutil.copyfile(source, folder / source.name)
    # Jobs inherit the submitter's PATH, which may have no Python, so put this one first.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    dashboard = f"{client.http.urls[0]}/#token={client.http.login.token}"
    note(f"Watch it at {dashboard}")
    note(f"Submitting {folder / 'spirals.yaml'}")
    number = client.submit(folder / "spirals.yaml").id
    status = follow(client, str(number), as_json=as_json)
    if status == 0 and not as_json:
        click.echo()
        click.echo(b"".join(client.http.chunks(f"/v1/experiments/{number}/jobs/report/logs")))
        note(f"Dashboard: {dashboard}")
        note(f"While it is up, try: rota results {number}/train, rota logs {number}/train.0, rota events")
    return status
