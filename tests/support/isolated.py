"""A cluster whose nodes share no files with each other, with the servers or with whoever submits."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil

from rota.sdk.client import Client
from tests.support.cluster import NODE, ROTA, Cluster
from tests.support.docs import ROOT
from tests.support.privileges import require_root

NODES = (NODE, "other")
MEMBER = "bea"

_NAMESPACES = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
# The shell stays as process 1, to reap orphans.
_HIDE = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && cd / && shift 2 && "$@"; exit $?'


class IsolatedCluster(Cluster):
    """A cluster in which each node sees its own empty disk in place of the cluster's folder and of `examples`.

    `member` is a member's client, and `member_env` makes commands that member's.
    """

    def __init__(self, folder, *node_flags, **options):
        require_root()
        super().__init__(folder, "--no-agent", **options)
        self._node_flags = node_flags
        self._machines = {}

    def up(self, *flags):
        super().up(*flags)
        token = self.client.create_token(MEMBER).token
        self.member = Client(self.url, token)
        self.member_env = {"ROTA_HOME": str(self.folder / MEMBER)}
        self.rota("login", self.url, "--token", token, env=self.member_env)
        for name in NODES:
            self.switch_on(name)

    def switch_on(self, name):
        """Start a node with an empty disk."""
        wrapper = (*_NAMESPACES, "bash", "-c", _HIDE, "init", self.folder, ROOT / "examples")
        self._machines[name] = self.add_agent(name, *self._node_flags, wrapper=wrapper)

    def switch_off(self, name):
        """Kill all of a node's processes at once, and lose its disk."""
        machine = self._machines.pop(name)
        [init] = psutil.Process(machine.pid).children()
        init.kill()
        machine.wait()

    @contextlib.contextmanager
    def jobs_apart(self):
        """Within this block, the jobs that are ready run on one node, and their dependants on the other."""
        for name in NODES:
            self.client.drain(name)
        stop = threading.Event()
        try:
            with ThreadPoolExecutor(1) as thread:
                steering = thread.submit(self._alternate, stop)
                try:
                    yield
                finally:
                    stop.set()
                    steering.result()
        finally:
            for name in NODES:
                self.client.undrain(name)

    def _alternate(self, stop):
        turn = 0
        with Client(self.url, self.token) as admin:
            while not stop.wait(0.1):
                if (queue := admin.cluster().queue) and not _is_busy(admin):
                    has_gang = any(group.resources.ranks > 1 for group in queue)
                    turn += self._place_on(admin, NODES if has_gang else [NODES[turn % 2]])

    def _place_on(self, admin, names):
        """Undrain these nodes briefly, and return whether any job is now on a node.

        Their agents are suspended meanwhile, so no job can end and let a dependent job onto the same node.
        """
        agents = [self._agent(name) for name in names]
        try:
            for name, agent in zip(names, agents, strict=True):
                agent.suspend()
                admin.undrain(name)
            for name in names:
                admin.drain(name)
            return any(node.jobs for node in admin.nodes())
        finally:
            for agent in agents:
                agent.resume()

    def _agent(self, name):
        [init] = psutil.Process(self._machines[name].pid).children()
        for child in init.children():
            with contextlib.suppress(psutil.Error):
                if ROTA[0] in child.cmdline():
                    return child
        raise AssertionError(f"{name} has no agent:\n{self._machines[name].log_file.read_text()}")


def _is_busy(admin):
    """Whether a job is running, apart from one that waits for a job that it has submitted."""
    running = (admin.job(holder.job) for node in admin.nodes() for holder in node.jobs)
    return any("rota run" not in str(job.command) for job in running)
