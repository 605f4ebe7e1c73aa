"""A whole cluster as a black box: the real command line, in a temporary home."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from rota.agents.keeper.launch import end_keeper
from rota.config.load import to_environment
from rota.local.home import Home
from rota.sdk.client import Client
from tests.support.waiting import until

ROTA = [str(Path(sys.executable).with_name("rota"))]
NODE = "node"


def clean_environment(home):
    """This process's variables, without any that would point a command at another cluster."""
    kept = {
        key: value for key, value in os.environ.items() if not key.startswith("ROTA_") or key == "ROTA_CACHE"
    }
    return {**kept, "ROTA_HOME": str(home)}


class Cluster:
    """`rota up --detach --port 0 --name node FLAGS`. Leaving the `with` block ends every process and task.

    With `broker` it lives under a fresh prefix on that broker, and `kafka` holds the server's settings;
    without, it starts its own Kafka. `env` is given to every command.
    """

    def __init__(self, folder, *flags, broker=None, env=None):
        self.folder = Path(folder)
        self.home = self.folder / "home"
        self.work = self.folder / "work"
        self.work.mkdir(parents=True, exist_ok=True)
        self.flags = flags
        self.env = {**clean_environment(self.home), **(env or {})}
        self.kafka = broker.fresh() if broker else None
        if broker:
            self.env |= to_environment(self.kafka)
            self.env |= {
                "ROTA_AGENT_KAFKA_USER": "agent",
                "ROTA_AGENT_KAFKA_PASSWORD": broker.passwords["agent"],
            }
        self.client = None
        self.spawned = []
        self._state_folders = {self.home / "agent"}

    def __enter__(self):
        try:
            self.up()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def up(self, *flags):
        self.rota("up", "--detach", "--port", "0", "--name", NODE, *self.flags, *flags, timeout=200)
        saved = json.loads((self.home / "client.json").read_text())
        self.url, self.token, self.authority = saved["url"], saved["token"], saved.get("authority")
        self.client = Client(self.url, self.token, authority=self.authority)

    def down(self, *flags):
        self.rota("down", *flags)

    def rota(self, *args, status=0, env=None, cwd=None, input=None, text=True, timeout=120):
        """Run a command in `work`, and check its exit status, unless `status` is None."""
        done = subprocess.run(
            [*ROTA, *map(str, args)],
            env={**self.env, **(env or {})},
            cwd=cwd or self.work,
            input=input or ("" if text else b""),
            capture_output=True,
            text=text,
            timeout=timeout,
        )
        assert status in (None, done.returncode), (
            f"rota {' '.join(map(str, args))} exited with {done.returncode}, not {status}:\n"
            f"{done.stdout[-2000:]}\n{done.stderr[-4000:]}\n{self.logs()}"
        )
        return done

    def json(self, command, *args, **options):
        """The one document that a command prints with --json."""
        end = args.index("--") if "--" in args else len(args)
        return json.loads(self.rota(command, *args[:end], "--json", *args[end:], **options).stdout)

    def spawn(self, *args, env=None, wrapper=(), **options):
        """Start a command without waiting. Unless redirected, its output goes to the file `.log_file`."""
        command = list(map(str, [*wrapper, *ROTA, *args]))
        log_file = self.folder / f"{args[0]}-{len(self.spawned)}.log"
        with log_file.open("wb") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "cwd": self.work, **options}
            process = subprocess.Popen(command, env={**self.env, **(env or {})}, **options)
        process.log_file = log_file
        self.spawned.append(process)
        return process

    def add_agent(self, name, *flags, env=None, wait=True, wrapper=()):
        """Join another node, with its state in `folder/NAME`. The same name again restarts it."""
        self._state_folders.add(self.folder / name)
        # In a home of its own and with only the token, as on another machine.
        elsewhere = {key: "" for key in self.env if key.startswith("ROTA_") and key != "ROTA_CACHE"}
        elsewhere |= {
            "ROTA_HOME": str(self.folder / f"{name}-home"),
            "ROTA_JOIN": (env or {}).get("ROTA_JOIN") or self.json("join-token")["token"],
        }
        joins = len(self._joins(name))
        flags = ("--name", name, "--state-dir", self.folder / name, *flags)
        agent = self.spawn("agent", *flags, env=elsewhere | (env or {}), wrapper=wrapper)

        def has_joined():
            assert agent.poll() is None, agent.log_file.read_text()
            return len(self._joins(name)) > joins

        if wait:
            until(has_joined, message=agent.log_file.read_text)
        return agent

    def pid(self, role):
        """The pid of the role `kafka`, `processor`, `gateway` or `agent`."""
        return Home(self.home).last_run().processes[role]

    def kill(self, role, number=signal.SIGKILL):
        """Kill a role, and return once the supervisor has restarted it. It may not be ready yet."""
        before = self.pid(role)
        os.kill(before, number)
        until(lambda: self.pid(role) != before, message=self.logs)

    def logs(self):
        """The end of each role's log, for a failure message."""
        files = sorted((self.home / "logs").glob("*.log"))
        return "\n".join(f"--- {file.name}\n{file.read_text(errors='replace')[-2500:]}" for file in files)

    def close(self):
        if self.client:
            self.client.http.close()
        for process in self.spawned:
            process.kill()
            process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                with contextlib.suppress(OSError):
                    stream.close()
        run = Home(self.home).last_run()
        with contextlib.suppress(psutil.Error):
            for pid in run.processes.values() if run else ():
                if psutil.Process(pid).status() == psutil.STATUS_STOPPED:
                    os.kill(pid, signal.SIGCONT)
        try:
            self.down()
        finally:
            for folder in self._state_folders:
                end_keeper(folder)

    def _joins(self, name):
        return self.client.http.call("GET", "/v1/events", list, node=name, type="rota.node.joined.v1")
