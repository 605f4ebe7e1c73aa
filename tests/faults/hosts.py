"""A private network of hosts. The run has its own network, mounts and process table, so nothing gets out."""

import os
import subprocess
import sys

from tests.support.waiting import until

HUB = "10.77.0.1"
"""The address of the bridge, where the brokers listen. The gateways and the clients run in its namespace too."""
_INSIDE = "CHAOS_IS_INSIDE"


def enter_namespaces():
    """Run this program again in new namespaces. When it ends, the kernel ends all that it started."""
    if os.environ.get(_INSIDE):
        _ip("link set lo up", "link add hub type bridge", f"address add {HUB}/24 dev hub", "link set hub up")
        return
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *user, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    reaper = ["bash", "-c", '"$@"; exit $?', "init"]  # as process 1, it reaps orphans
    os.execvpe(
        "unshare", [*unshare, *reaper, sys.executable, *sys.orig_argv[1:]], os.environ | {_INSIDE: "1"}
    )


class Host:
    """A network namespace with one link to the hub."""

    def __init__(self, number):
        self.address = f"10.77.0.{10 + number}"
        self._link = f"host{number}"
        self._holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        namespace = f"/proc/{self._holder.pid}/ns/net"
        until(lambda: os.readlink(namespace) != os.readlink("/proc/self/ns/net"))
        self.enter = ["nsenter", f"--net={namespace}"]
        _ip(f"link add {self._link} type veth peer name eth0 netns {self._holder.pid}")
        _ip(
            "link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up", within=self.enter
        )
        self.connect()

    def cut_off(self):
        """Drop all packets in both directions, without closing any connection."""
        _ip(f"link set {self._link} nomaster")

    def connect(self):
        _ip(f"link set {self._link} master hub up")


def _ip(*commands, within=()):
    subprocess.run([*within, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
