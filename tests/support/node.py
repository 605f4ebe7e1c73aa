"""A real agent and keeper on real Kafka, with the test itself in the scheduler's place."""

import contextlib
import itertools
import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from rota.agents.keeper.launch import end_keeper
from rota.config.load import to_environment
from rota.schemas.base import codec
from rota.schemas.messages import parts
from rota.schemas.messages.logs import Chunk
from rota.schemas.messages.orders import Orders, Pause, Start, Stop, Sync, Unpause, Wanted
from rota.schemas.messages.reports import InventoryChanged, RankEnded, RankReport, Reports, TaskStarted
from rota.schemas.messages.samples import Sample
from rota.schemas.spec.experiment import Launch, Shape, TaskSpec, Workspace
from rota.streams.kafka import topics
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.tail import Tail
from tests.support.cluster import ROTA, clean_environment
from tests.support.waiting import until

NAME = "n1"


def start_order(job, *commands, shape=None, workspace=None, launch=None, **fields):
    tasks = [TaskSpec(f"t{number}", command) for number, command in enumerate(commands)]
    launch = Launch(**{"tasks": tasks, **(launch or {})})
    workspace = workspace or Workspace(process_env={"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"})
    fields = {"attempt": 1, "rank": 0, "index": 0, "user": "alice", "project": "default", **fields}
    return Start(job, launch=launch, shape=Shape(**shape or {}), workspace=workspace, **fields)


def processes_with(text):
    """The living processes whose command line holds this text."""
    found = psutil.process_iter(["cmdline", "status"])
    return [
        process
        for process in found
        if text in " ".join(process.info["cmdline"] or ()) and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


class Job:
    """One rank that the test has ordered, with the reports and the log that the agent has sent for it."""

    def __init__(self, node, start):
        self.node = node
        self.start = start
        self.key = (start.job, start.attempt, start.rank)
        self.output_dir = Path(start.workspace.outputs or node.state / "outputs") / start.job

    def reports(self, kind=RankReport):
        found = [report for report in self.node.reports if isinstance(report, kind)]
        return [report for report in found if (report.job, report.attempt, report.rank) == self.key]

    def started(self):
        self.node.until(lambda: self.reports(TaskStarted))
        return self

    def ended(self):
        (ended,) = self.node.until(lambda: self.reports(RankEnded))
        return ended

    @property
    def outcome(self):
        return self.ended().reason, self.ended().exit_code

    @property
    def chunks(self):
        return self.node.chunks.get(self.key, [])

    def log_so_far(self):
        data = bytearray()
        for chunk in list(self.chunks):
            if chunk.offset <= len(data):
                piece = chunk.data
                data[chunk.offset : chunk.offset + len(piece)] = piece
        return bytes(data)

    @property
    def log(self):
        size = self.ended().log_bytes
        self.node.until(lambda: len(self.log_so_far()) >= size)
        return self.log_so_far()

    def printed(self, text):
        self.node.until(lambda: text.encode() in self.log_so_far())
        return self

    def stop(self, reason="cancelled"):
        self.node.wanted[self.key].stop = reason
        self.node.order(Stop(*self.key, reason))
        return self

    def pause(self):
        self.node.wanted[self.key].paused = True
        self.node.order(Pause(*self.key))

    def unpause(self):
        self.node.wanted[self.key].paused = False
        self.node.order(Unpause(*self.key))


class Node:
    """Runs `rota agent FLAGS` against a stand-in scheduler that accepts reports in order and always answers."""

    def __init__(self, kafka, folder, *flags, env=None, wrap=()):
        self.folder = Path(folder)
        self.state = self.folder / "state"
        self.timeline = "first"
        self.wanted = {}
        self.reports = []
        self.chunks = {}
        self.samples = []
        self.incarnation = self.inventory = self.process = None
        self.taken = self._ordered = self._position = 0
        self._session = ""
        self._command = [*wrap, *ROTA, "agent", "--name", NAME, "--sample-seconds", "0.2", *map(str, flags)]
        self._env = {**clean_environment(self.folder / "home"), **to_environment(kafka)}
        self._env |= {"DOCKER_HOST": f"unix://{self.folder}/no-docker.sock", **(env or {})}
        self._experiments = itertools.count(1)
        self._states = {self.state}
        self._agents = []
        self._lock = threading.RLock()
        self._producer = Producer(kafka)
        self._closed = False
        self._threads = [
            threading.Thread(target=self._read, args=(Tail(kafka, topic, "end"), handle))
            for topic, handle in self.readers().items()
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._closed = True
        for agent in self._agents:
            agent.kill()
            agent.wait()
        for state in self._states:
            end_keeper(state)
        for thread in self._threads:
            thread.join()
        self._producer.close(0)

    def readers(self):
        return {
            topics.REPORTS: self._handle_record,
            topics.LOGS: self._handle_chunk,
            topics.RESOURCES: self._handle_sample,
        }

    def spawn(self, *flags, state=None):
        state = state or self.state
        self._states.add(state)
        log_file = self.folder / f"agent-{len(self._agents)}.log"
        with log_file.open("wb") as log:
            command = [*self._command, "--state-dir", str(state), *flags]
            agent = subprocess.Popen(command, env=self._env, stdout=log, stderr=log)
        agent.log_file = log_file
        self._agents.append(agent)
        return agent

    def start(self, state=None):
        self.process = self.spawn(state=state)
        ready = (state or self.state) / "ready"

        def is_ready():
            with contextlib.suppress(FileNotFoundError):  # a new agent first removes the last one's file
                return ready.read_text() == str(self.process.pid)

        self.until(is_ready)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def until(self, condition, timeout=40):
        def checked():
            assert self.process.poll() is None, self.process.log_file.read_text()
            return condition()

        def story():
            chunks = [chunks[-1].data[-300:] for chunks in list(self.chunks.values())[-3:]]
            return f"{self.reports[-6:]}\n{chunks}\n{self.process.log_file.read_text()}"

        return until(checked, timeout, interval=0.01, message=story)

    def run(self, *commands, **options):
        """Order a job whose tasks are these commands. `options` are those of `start_order`."""
        return self.place(start_order(f"{next(self._experiments)}/main", *commands, **options))

    def place(self, start):
        job = Job(self, start)
        self.wanted[job.key] = Wanted(start)
        self.order(start)
        return job

    def order(self, *orders):
        with self._lock:
            self._ordered += len(orders)
            self._answer(orders=list(orders))

    def sync(self, nonce=None):
        with self._lock:
            self._answer(sync=Sync(nonce, list(self.wanted.values())))

    def send_raw(self, value):
        self._producer.send(topics.ORDERS, value, key=NAME)

    def _answer(self, **content):
        self._position += 1
        orders = Orders(self._session, self.timeline, self._position, self.taken, self._ordered, **content)
        for value in parts.pack(orders):
            self.send_raw(value)

    def _read(self, tail, handle):
        with tail:
            while not self._closed:
                for record in tail.read(0.05):
                    with self._lock:
                        handle(record.value)

    def _handle_record(self, value):
        record = codec.decode(value, Reports)
        if record.hello:
            if record.incarnation != self.incarnation:
                self.incarnation, self.taken = record.incarnation, 0
                self.wanted.clear()
            self._session, self.inventory = record.session, record.hello.inventory
            self.sync(record.hello.nonce)
        elif record.session == self._session:
            if record.first <= self.taken + 1:
                for report in record.reports[self.taken + 1 - record.first :]:
                    self._handle_report(report)
            self._answer()

    def _handle_report(self, report):
        self.taken += 1
        if isinstance(report, RankEnded):
            self.wanted.pop((report.job, report.attempt, report.rank), None)
        elif isinstance(report, InventoryChanged):
            self.inventory = report.inventory
        self.reports.append(report)

    def _handle_chunk(self, value):
        chunk = codec.decode(value, Chunk)
        self.chunks.setdefault((chunk.job, chunk.attempt, chunk.rank), []).append(chunk)

    def _handle_sample(self, value):
        self.samples.append(codec.decode(value, Sample))


def wait_for(path):
    """Shell text that waits until a test makes this file."""
    return f"until [ -e {os.fspath(path)} ]; do sleep 0.02; done"
