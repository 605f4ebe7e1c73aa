"""`rota drain NODE --evacuate`: wait until the node holds nothing that exists nowhere else."""

import time

from rota.cli import words
from rota.cli.errors import Failure
from rota.cli.output import note, print_json, say
from rota.schemas.views import Node
from rota.sdk.client import Client

POLL_SECONDS = 0.5


def evacuate(client: Client, name: str, reason: str, as_json: bool) -> None:
    note(client.drain(name, reason, evacuate=True).message)
    told = ""
    while (node := client.node(name)).evacuation and node.evacuation.state in ("waiting", "copying"):
        if (text := _waiting_for(node)) != told:
            note(told := text)
        time.sleep(POLL_SECONDS)
    if node.evacuation is None:
        raise Failure(f"The evacuation of {name} was called off by `rota undrain`.", 1)
    if node.evacuation.state == "failed":
        cause = (node.evacuation.error or "").rstrip(".")
        raise Failure(f"{name} is not evacuated: {cause}. Mend that, and run this command again.", 1)
    if as_json:
        print_json(node)
    else:
        say(f"{name} is evacuated, and can be switched off.")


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
