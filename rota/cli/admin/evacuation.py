"""Before a node is retired: `rota drain NODE --evacuate`, and the confirmation of `rota nodes remove`."""

import time

import click

from rota.cli.display import words
from rota.cli.display.output import note, print_json, say
from rota.cli.errors import Failure
from rota.schemas.http.outputs import NodeOutputs
from rota.schemas.views import Node
from rota.sdk.addresses import name_part
from rota.sdk.client import Client

POLL_SECONDS = 0.5


def evacuate(client: Client, name: str, reason: str, as_json: bool) -> None:
    note(client.drain(name, reason, evacuate=True).message)
    last_text = ""
    while (node := client.node(name)).evacuation and node.evacuation.state in ("waiting", "copying"):
        if (text := _waiting_for(node)) != last_text:
            note(last_text := text)
        time.sleep(POLL_SECONDS)
    if node.evacuation is None:
        raise Failure(f"The evacuation of {name} was called off by `rota undrain`.", 1)
    if node.evacuation.state == "failed":
        cause = (node.evacuation.error or "").rstrip(".")
        raise Failure(f"{name} is not evacuated: {cause}. Fix that, and run this command again.", 1)
    if as_json:
        print_json(node)
    else:
        say(f"{name} is evacuated, and can be switched off.")


def confirm_loss(client: Client, name: str) -> None:
    """Ask for confirmation if the node has the only copy of some jobs' outputs."""
    if client.node(name).state in ("ready", "draining"):
        return  # the gateway will refuse the removal, and say why
    outputs = client.http.pages(f"/v1/nodes/{name_part(name)}/outputs", NodeOutputs)
    if jobs := [f"{each.experiment}/{each.job}" for each in outputs if each.job]:
        note(
            f"The outputs of {words.some(jobs, 5)} are only on {name}, and would be lost. "
            f"To keep them, run `rota drain {name} --evacuate` while its agent is up."
        )
        if not click.confirm(f"Remove {name} all the same?", err=True):
            raise Failure(f"{name} was not removed.", 1)


def progress(node: Node) -> str:
    if node.evacuation is None:
        return ""
    return {
        "waiting": "to be evacuated when its jobs have ended",
        "copying": "copying its files to the blob store",
        "done": "evacuated",
        "failed": f"not evacuated: {node.evacuation.error}",
    }[node.evacuation.state]


def _waiting_for(node: Node) -> str:
    if node.state in ("unreachable", "lost"):
        return f"Waiting for {node.name}, which is {node.state}: start its agent."
    if node.jobs:
        return f"Waiting for {words.some(holder.job for holder in node.jobs)} to end."
    return f"Waiting for {node.name} to copy its files to the blob store."
