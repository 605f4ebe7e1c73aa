"""The facts and commands about pinned and expired outputs, for the tests that cover every fact and command."""

from rota.schemas.messages import commands
from rota.schemas.messages.file_operations import RemoveFiles

EXAMPLES = [
    ("owner", commands.PinOutputs(experiment=1)),
    ("owner", commands.UnpinOutputs(experiment=1)),
    ("admin", commands.ExpireOutputs(1, 0.0, [], None, RemoveFiles(1), [])),
]


def expiry(core, number, jobs=None):
    """The command that a gateway would send now."""
    experiment, pins = core.state.experiments[number], core.state.storage.pins.get(number, [])
    return commands.ExpireOutputs(
        number, experiment.ended_at or 0.0, pins, jobs, RemoveFiles(number), list(experiment.nodes)
    )


def add(core):
    number = core.submit({"fit": {"count": 2, "keep": "30d", "paused": True}})
    core.act(commands.Cancel, number)
    core.act(commands.PinOutputs, f"{number}/fit.1")
    assert core.command(expiry(core, number, {"fit": [(0, 1)]})).status == "done"
    core.act(commands.UnpinOutputs, number)
    assert core.command(expiry(core, number)).status == "done"
