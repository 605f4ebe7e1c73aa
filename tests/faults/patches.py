"""Python code that is run inside a role before Rota starts, to inject faults that it has no switch for."""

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

WRONG_CLOCK = """
import time
time.time = lambda right=time.time: right() + {seconds}
time.time_ns = lambda right=time.time_ns: right() + {seconds} * 10**9
"""

KEEP_DELETED_BLOBS = """
import contextlib, os, sys
def keep(event, arguments):
    is_in_store = event == "os.remove" and str(arguments[0]).startswith({blobs!r})
    if is_in_store and len(name := os.path.basename(arguments[0])) == 64:
        with contextlib.suppress(OSError):
            os.link(arguments[0], os.path.join({kept!r}, name))
sys.addaudithook(keep)
"""
"""Lets the checker read the stored copies that garbage collection has deleted since."""
