"""The fact and the command about seals, for the tests that cover every fact and command."""

from rota.projections.seals import RunningHash
from rota.schemas.base import codec
from rota.schemas.base.seals import Seal
from rota.schemas.messages import commands

EXAMPLES = [("admin", commands.PublishSeal(str(Seal(1, "0" * 40))))]


def lines_of(facts):
    """Facts as this release stores them, one a line."""
    return b"".join(codec.encode(fact) + b"\n" for fact in facts)


def add(core):
    running = RunningHash()
    running.add(lines_of(core.facts), len(core.facts))
    assert core.command(commands.PublishSeal(str(running.seal()))).status == "done"
