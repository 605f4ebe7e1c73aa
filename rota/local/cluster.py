"""`rota up`: start Kafka and the three roles in order, keep them running, and stop them in reverse."""

import contextlib
import logging
import os
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from rota.api.health.roles import RESTART_LOOP_COUNT, RUN_VARIABLE
from rota.config.catalog import by_key
from rota.config.kafka import KafkaSettings
from rota.config.load import to_environment
from rota.fs.permissions import open_private
from rota.local import last_start, running
from rota.local.errors import LocalError
from rota.local.home import Home, RunRecord
from rota.local.kafka.acls import grant_rights
from rota.local.kafka.broker import Broker
from rota.local.kafka.distribution import ensure_distribution
from rota.local.kafka.java import Say
from rota.local.layout import Layout, plan
from rota.local.readiness import Readiness
from rota.local.supervisor import Child, stop_together
from rota.sdk.errors import Refused
from rota.sdk.login import login_file, read_login, save_login
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.topics import ensure_topics

log = logging.getLogger(__name__)

# Long, because after a crash Kafka checks its files, and a gateway may rebuild a long history.
START_TIMEOUT_SECONDS = 600.0
_POLL_SECONDS = 0.05
_SAY_WAITING_EVERY_SECONDS = 20.0
_ROTATE_EVERY_SECONDS = 60.0


class LocalCluster:
    """The processes of one `rota up`. Use `supervised` to make one."""

    def __init__(self, home: Home, flags: Mapping[str, Any], say: Say) -> None:
        previous = last_start.read(home)
        self.layout = layout = plan(home, flags, previous)
        # Write start.json now. If it is missing it is derived from run.json, which this start is about to
        # overwrite even if it fails.
        last_start.write(home, previous)
        self._start = last_start.LastStart(
            last_start.locations_with(home, previous, flags),
            "" if layout.broker else layout.kafka.servers,
            last_start.plain_flags(flags),
        )
        self._changes = list(last_start.changes(home, previous, self._start))
        self._home = home
        self._say = say
        self._children: dict[str, Child] = {}
        self._readiness = Readiness(layout, datetime.now(UTC))
        self._recording = threading.Lock()
        self._last_run = home.last_run()
        self._run = RunRecord(
            uuid.uuid4().hex, layout.url, layout.ports, _shared(layout), layout.broker is not None
        )

    def keep_last_run(self) -> None:
        """Keep the last `rota up`'s ports and settings in run.json, and record only this run's processes."""
        if self._last_run:
            self._run = replace(self._last_run, id=self._run.id, processes={}, restarts={})

    def start_kafka(self) -> None:
        """Start the embedded broker, if there is one, and return when Kafka answers."""
        if self.layout.broker:
            self._start_broker(self.layout.broker)
            grant_rights(self.layout.kafka)
        else:
            Admin(self.layout.kafka).metadata()

    def start_roles(self) -> None:
        """Start the processor, gateway and agent. Returns when jobs can be submitted and the node has joined."""
        layout = self.layout
        for change in self._changes:
            self._say(change)
        ensure_topics(layout.kafka)
        roles = {
            "processor": to_environment(layout.kafka, layout.processor),
            "gateway": to_environment(layout.kafka, layout.gateway, layout.join),
        }
        if layout.with_agent:
            roles["agent"] = to_environment(layout.agent_kafka, layout.agent)
            roles["agent"]["SLURM_JOB_ID"] = ""  # the node lasts as long as its cluster, so it does not leave
        if self._last_run and self._last_run.url.startswith("https") and not layout.url.startswith("https"):
            self._say("Without --listen, which the last start had, other machines cannot reach this one")
        self._say("Starting the " + ", ".join(roles))
        for role, variables in roles.items():
            self._spawn(role, [sys.executable, "-P", "-m", "rota", role], variables)
        self._wait_for("processor", self._readiness.processor)
        self._wait_for("gateway", self._gateway_ready)
        if layout.with_agent:
            agent = self._children["agent"]
            self._wait_for("agent", lambda: agent.was_revoked or self._readiness.agent())
            if agent.was_revoked:
                self._say(f"This machine runs no jobs. {agent.last_log_line().removeprefix('rota: ')}")
        last_start.write(self._home, self._start)
        self._save_cli_login()
        for child in self._children.values():
            child.keep_running()

    def serve(self) -> None:
        """Rotate the children's logs until a signal interrupts it. Other threads restart children that exit."""
        while True:
            time.sleep(_ROTATE_EVERY_SECONDS)
            for child in self._children.values():
                with contextlib.suppress(OSError):
                    child.rotate_log()

    def stop(self) -> None:
        stop_together([child for child in self._children.values() if child.name != "kafka"])
        stop_together([child for child in self._children.values() if child.name == "kafka"])

    def _start_broker(self, broker: Broker) -> None:
        distribution = ensure_distribution(self._say)
        self._say("Starting Kafka")
        self._spawn("kafka", broker.prepare(distribution), {})
        self._wait_for("kafka", self._readiness.kafka)

    def _save_cli_login(self) -> None:
        """Save the CLI's login for this cluster. A login to another is kept aside, since its token may have
        no copy.
        """
        with contextlib.suppress(Refused):  # a damaged login file is simply replaced
            saved = read_login(login_file())
            if saved and saved.url != self.layout.url and saved.token != self.layout.gateway.admin_token:
                kept = login_file().replace(login_file().with_name("client.previous.json"))
                self._say(f"Commands now use this cluster; your login to {saved.url} is kept in {kept}")
        save_login(self.layout.login)

    def _gateway_ready(self) -> bool:
        try:
            return self._readiness.gateway()
        except Refused:
            self._home.renew_admin_token()
            raise LocalError(
                "The admin token of this home was revoked, and has been replaced; run `rota up` again "
                "(with a new ROTA_ADMIN_TOKEN, if you set one)."
            ) from None

    def _spawn(self, name: str, command: list[str], variables: Mapping[str, str]) -> None:
        # ROTA_* settings are not inherited, so that each role gets only its own secrets.
        withheld = {"ROTA_TOKEN", *(setting.variable for setting in by_key().values())}
        inherited = {key: value for key, value in os.environ.items() if key not in withheld}
        environment = {
            "MALLOC_ARENA_MAX": "2",  # glibc would keep freed memory for each of dozens of threads
            **inherited,
            **variables,
            "ROTA_HOME": str(self._home.folder),
            RUN_VARIABLE: self._run.id,
        }
        self._children[name] = Child(name, command, environment, self._home.log(name), self._record)

    def _record(self, child: Child) -> None:
        with self._recording:
            if child.name in self._run.processes:
                restarts = [*self._run.restarts.get(child.name, ()), time.time()]
                self._run.restarts[child.name] = restarts[-RESTART_LOOP_COUNT:]
            self._run.processes[child.name] = child.pid
            try:
                self._home.save_run(self._run)
            except OSError as error:
                log.error("The pid of the %s could not be recorded: %s", child.name, error)

    def _wait_for(self, name: str, ready: Callable[[], bool]) -> None:
        started = reported_at = time.monotonic()
        while not ready():
            for child in self._children.values():
                if child.ended and not child.was_revoked:
                    cause = child.last_log_line().removeprefix("rota: ").rstrip(".")
                    raise LocalError(
                        f"The {child.name} process did not start: {cause} (see {child.log_file})."
                    )
            if time.monotonic() - started > START_TIMEOUT_SECONDS:
                raise LocalError(
                    f"The {name} process was not ready in {START_TIMEOUT_SECONDS:g} s; see {self._home.log(name)}."
                )
            if time.monotonic() - reported_at > _SAY_WAITING_EVERY_SECONDS:
                reported_at = time.monotonic()
                self._say(f"Still waiting for {name}; its log is {self._home.log(name)}")
            time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def supervised(flags: Mapping[str, Any], say: Say) -> Iterator[LocalCluster]:
    """Lock the home, and yield a cluster with nothing started yet. SIGTERM and SIGHUP then act as Ctrl-C.

    However the block ends, every process that it started is stopped. Jobs' tasks and their keeper keep
    running.
    """
    home = Home()
    home.create()
    with running.exclusively(home):
        with open(home.pid_file, "w", opener=open_private) as pid_file:
            pid_file.write(f"{os.getpid()}\n")
        running.stop_leftovers(home)
        cluster = LocalCluster(home, flags, say)
        # Under nohup, SIGHUP is already ignored, and must stay ignored.
        signals = [signal.SIGINT, signal.SIGTERM]
        signals += [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
        before = {number: signal.signal(number, signal.default_int_handler) for number in signals}
        try:
            yield cluster
        finally:
            for number in signals:
                signal.signal(number, signal.SIG_IGN)
            cluster.stop()
            for number, handler in before.items():
                signal.signal(number, handler)


@contextlib.contextmanager
def broker_alone(kafka: KafkaSettings, say: Say) -> Iterator[KafkaSettings]:
    """This home's embedded broker without any role, for work on the journal while the cluster is down."""
    with supervised({"port": 0, "topic_prefix": kafka.prefix}, say) as cluster:
        cluster.keep_last_run()
        cluster.start_kafka()
        yield cluster.layout.kafka


def _shared(layout: Layout) -> dict[str, dict[str, str]]:
    """The connection settings and tokens for an extra server or agent that is started by hand in this home.

    Per-process settings, such as ports and folders, are left out.
    """

    def only(variables: dict[str, str], *keys: str) -> dict[str, str]:
        return {name: variables[name] for key in keys if (name := f"ROTA_{key.upper()}") in variables}

    gateway = only(to_environment(layout.gateway), "admin_token", "admin_user", "agent_token", "blobs")
    agent = only(to_environment(layout.agent), "gateway", "agent_token", "gateway_authority", "address")
    return {
        "server": to_environment(layout.kafka, layout.join) | gateway,
        "agent": to_environment(layout.agent_kafka) | agent,
    }
