"""Python code that is run inside a processor before Rota starts, to inject faults that it has no switch for."""

POISON = """
from rota.scheduler.commands import dispatch
sound = dispatch.command
def poisoned(state, command, now):
    for fact in sound(state, command, now):
        yield fact
        if getattr(getattr(fact, "spec", None), "name", "").startswith("poison"):
            raise ZeroDivisionError("a planted fault, with the state half changed")
dispatch.command = poisoned
"""

OWN_GROUP = """
from rota.config.kafka import KafkaSettings
KafkaSettings.group = lambda self, name: f"{self.prefix}.rival-{name}"
"""
"""Gives a processor its own consumer group, so that it gets the input partitions too and two processors lead."""

NO_FENCING = """
from rota.streams.journal.writer import JournalWriter
async def trust_the_delivery(self):
    self._acceptor.skip_own(len(self._in_flight))
    self._in_flight = []
JournalWriter.read_back = trust_the_delivery
"""

NO_DEDUPLICATION = """
from rota.scheduler.commands import dispatch
remembering = dispatch.command
def forgetful(state, command, now):
    state.commands.pop(command.id, None)
    return remembering(state, command, now)
dispatch.command = forgetful
"""
