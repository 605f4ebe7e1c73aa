"""An autoscaler whose "machines" are agents on this one. For a cloud, replace `Pool.start` and `Pool.stop`.

    python examples/autoscaler.py --max 4 -- --cpus 2

It needs an admin's token, and three signals: how many nodes are needed, `drain --keep` to choose which go, and the
state `drained`, which says that one is safe to stop. What follows `--` is given to each agent.
"""

import argparse
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from rota import Client
from rota.sdk.errors import Unreachable


class Pool:
    """The nodes that this program started."""

    def __init__(self, folder, flags):
        self.agents = {}
        self._folder = folder
        self._flags = flags
        self._numbers = itertools.count(1)

    def start(self):
        name = f"auto-{os.getpid()}-{next(self._numbers)}"
        command = [sys.executable, "-m", "rota", "agent", "--name", name, "--state-dir", self._folder / name]
        # In a session of its own, so that Ctrl-C reaches only this program, which then lets the jobs finish.
        self.agents[name] = subprocess.Popen([*command, *self._flags], start_new_session=True)
        print(f"started {name}", flush=True)

    def stop(self, name):
        agent = self.agents.pop(name)
        agent.terminate()
        agent.wait()
        print(f"stopped {name}", flush=True)


class Autoscaler:
    def __init__(self, client, pool, options):
        self._client = client
        self._pool = pool
        self._options = options
        self._recent = []
        """When it saw each recent need. It grows at once, and shrinks only when the need has stayed low."""

    def step(self):
        cluster = self._client.cluster()
        self.remove_drained(cluster.nodes)
        now, options, agents = time.monotonic(), self._options, self._pool.agents
        self._recent = [(at, need) for at, need in self._recent if now - at < options.patience]
        self._recent.append((now, cluster.nodes_needed or 0))
        wanted = min(options.max, max(options.min, *(need for _, need in self._recent)))

        others = [node for node in cluster.nodes if node.name not in agents and node.state != "lost"]
        ready = sum(node.state == "ready" for node in cluster.nodes)
        if ready > wanted or (ready < wanted and any(node.drain_reason for node in cluster.nodes)):
            ready = sum(node.state == "ready" for node in self._keep(wanted))
        joining = len(agents.keys() - {node.name for node in cluster.nodes})
        for _ in range(min(wanted - ready - joining, options.max - len(others) - len(agents))):
            self._pool.start()

    def remove_drained(self, nodes):
        for node in nodes:
            if node.name in self._pool.agents and node.state == "drained":
                self._pool.stop(node.name)
                self._client.remove_node(node.name)
        for name, agent in self._pool.agents.items():
            if agent.poll() is not None:
                sys.exit(f"The agent {name} ended by itself, with status {agent.returncode}.")

    def leave(self):
        """Take back the cluster's own nodes, and stop the started ones as their jobs end."""
        self._client.keep_nodes(len(self._client.nodes()))
        while self._pool.agents:
            nodes = self._client.nodes()
            for node in nodes:
                if node.name in self._pool.agents and node.state == "ready":
                    self._client.drain(node.name, "the autoscaler is leaving")
            self.remove_drained(nodes)
            time.sleep(self._options.every)

    def _keep(self, count):
        self._client.keep_nodes(count)
        return self._client.nodes()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--min", type=int, default=1, help="the fewest nodes, counting those already there")
    parser.add_argument("--max", type=int, default=4, help="the most")
    parser.add_argument("--every", type=float, default=1, help="seconds between looks")
    parser.add_argument("--patience", type=float, default=30, help="seconds of lower need before it shrinks")
    parser.add_argument("--folder", type=Path, help="for the agents' state and outputs; by default a new one")
    parser.add_argument("flags", nargs="*", help="for each agent")
    options = parser.parse_args()
    leaving = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: leaving.set())

    folder = options.folder or Path(tempfile.mkdtemp(prefix="rota-autoscaler-"))
    with Client() as client:
        autoscaler = Autoscaler(client, Pool(folder, options.flags), options)
        while not leaving.wait(options.every):
            try:
                autoscaler.step()
            except Unreachable as error:
                print(error, file=sys.stderr)
        autoscaler.leave()


if __name__ == "__main__":
    main()
