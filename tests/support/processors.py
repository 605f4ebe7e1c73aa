"""Real processors as child processes, with stand-ins for the gateway and the nodes that talk to them."""

import contextlib
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid

from prometheus_client.parser import text_string_to_metric_families

from rota.config.load import to_environment
from rota.config.processor import ProcessorSettings
from rota.schemas.journal import facts
from rota.schemas.messages import parts
from rota.schemas.messages.commands import Command, Submit
from rota.schemas.messages.orders import Claimed, Dispatch, Orders, Start
from rota.schemas.messages.reports import Hello, Reports
from rota.schemas.spec.experiment import ExperimentSpec, GroupSpec, Launch, TaskSpec
from rota.schemas.spec.inventory import Inventory
from rota.schemas.spec.policy import Actor
from rota.streams.journal.reader import JournalReader
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import COMMANDS, ORDERS, REPORTS
from tests.support.waiting import free_port, until

ADMIN = Actor("ada", "admin")
_MAIN = "from rota.cli.main import main; main()"


class Processor:
    """Runs `rota processor`. `patch` is Python code that runs before it, to inject a fault."""

    def __init__(self, kafka, folder, patch="", **settings):
        self.settings = ProcessorSettings(**{"metrics_port": free_port(), **settings})
        self.log = folder / f"processor-{self.settings.metrics_port}.log"
        self._environment = os.environ | to_environment(kafka, self.settings) | {"ROTA_HOME": str(folder)}
        self._command = [sys.executable, "-c", f"{patch}\n{_MAIN}", "processor"]
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, env=self._environment, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def get(self, path):
        url = f"http://127.0.0.1:{self.settings.metrics_port}{path}"
        try:
            with urllib.request.urlopen(url, timeout=10) as response:
                return response.read().decode()
        except urllib.error.HTTPError as refusal:
            refusal.close()
        except OSError:
            assert self.process.poll() is None, self.log.read_text()
        return ""

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics"))
        samples = (sample for family in families for sample in family.samples)
        wanted = (f"rota_processor_{name}", labels)
        return next((sample.value for sample in samples if (sample.name, sample.labels) == wanted), None)

    def wait_until_ready(self):
        until(lambda: self.get("/readyz"), message=self.log.read_text)
        return self

    def wait_until_leading(self):
        until(lambda: self.metric("leader"), message=self.log.read_text)
        return self


class Commander:
    """Stands in for a gateway: it resends a command until its outcome is in the journal."""

    def __init__(self, kafka):
        self.producer = Producer(kafka)
        self.reader = JournalReader(kafka)
        self.facts = []

    def close(self):
        self.producer.close()
        self.reader.close()

    def read(self, timeout_s=0.05):
        self.facts += self.reader.read(timeout_s)
        return self.facts

    def of(self, kind):
        return [fact for fact in self.read() if isinstance(fact, kind)]

    def command(self, action, key=None):
        timeline = until(lambda: self.of(facts.TimelineStarted))[-1].timeline
        return Command(key or uuid.uuid4().hex, timeline, self.facts[-1].at, ADMIN, action)

    def send(self, message, topic=COMMANDS):
        for value in parts.pack(message):
            self.producer.send(topic, value)

    def ask(self, action, key=None):
        command = self.command(action, key)
        resend_at = 0

        def outcome():
            nonlocal resend_at
            if time.monotonic() > resend_at:
                self.send(command)
                resend_at = time.monotonic() + 1
            return next(
                (done.outcome for done in self.of(facts.CommandDone) if done.command == command.id), None
            )

        return until(outcome, interval=0)

    def submit(self, name="work", key=None, **group):
        return self.ask(Submit(spec(name, **group)), key)


def spec(name="work", env=None, **group):
    launch = Launch([TaskSpec("main", "true")], env=env or {})
    return ExperimentSpec(name, {"main": GroupSpec(**{"launch": launch, **group})})


class StandInNode:
    """A node that follows the protocol with the scheduler, but starts no process."""

    def __init__(self, kafka, commander, name="n1", cpus=4):
        self._commander = commander
        self._orders = Tail(kafka, ORDERS, "end")
        self._unpacker = parts.Unpacker(Dispatch)
        self._hello = Hello("nonce", parts.PROTOCOL, 1, Inventory(cpus * 1000, 1 << 30))
        self.name = name
        self.dispatches = []
        self.timeline = ""

    def close(self):
        self._orders.close()

    def read(self):
        """Read the new orders. Like a real node, report to each new leader, which otherwise gives it no work."""
        new = list(filter(None, (self._unpacker.feed(r.value) for r in self._orders.read(0.05))))
        self.dispatches += new
        if self.timeline and any(isinstance(dispatch, Claimed) for dispatch in new):
            self.report()
        return self.dispatches

    def answers(self):
        return [dispatch for dispatch in self.read() if isinstance(dispatch, Orders)]

    def starts(self):
        return [order for answer in self.answers() for order in answer.orders if isinstance(order, Start)]

    def report(self, *reports, first=1, hello=None):
        obeyed = max((answer.number for answer in self.answers()), default=0)
        record = Reports(self.name, "one", "one", self.timeline, obeyed, first, list(reports), hello)
        self._commander.send(record, REPORTS)

    def join(self):
        def synced():
            self.report(hello=self._hello)
            return [answer for answer in self.answers() if answer.sync]

        self.timeline = until(synced)[-1].timeline
        return self


class Bench:
    """A test's processors and stand-ins on one Kafka prefix. Leaving the `with` block ends them all."""

    def __init__(self, kafka, folder):
        self.kafka = kafka
        self._folder = folder
        self._stack = contextlib.ExitStack()
        self.commander = self._stack.enter_context(contextlib.closing(Commander(kafka)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def processor(self, patch="", **settings):
        processor = Processor(self.kafka, self._folder, patch, **settings)
        self._stack.callback(processor.kill)
        return processor

    def node(self, **options):
        node = StandInNode(self.kafka, self.commander, **options)
        return self._stack.enter_context(contextlib.closing(node)).join()

    def records(self, topic):
        with Tail(self.kafka, topic) as tail:
            return [record for batch in tail.catch_up() for record in batch]
