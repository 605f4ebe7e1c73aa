"""How soon `rota up` is ready, and what everything costs while idle.

python -m benchmarks.startup [--idle SECONDS]
"""

import argparse
import tempfile
import time

import psutil

from benchmarks.processes import cpu_seconds
from rota.agents.keeper.launch import keeper_pid
from rota.local.kafka.distribution import ensure_distribution
from tests.support.cluster import Cluster

READY_TARGET_SECONDS = 15
MEMORY_TARGET_MB = 700
CPU_TARGET_PERCENT = 2.5
SETTLE_SECONDS = 15


def timed(action):
    started = time.monotonic()
    action()
    return time.monotonic() - started


def everything(cluster):
    """Each process of the cluster, by name: the roles, their children, the supervisor and the keeper."""
    roles = {name: psutil.Process(pid) for name, pid in cluster.json("status")["processes"].items()}
    found = {"supervisor": roles["kafka"].parent()}
    for name, process in roles.items():
        found[name] = process
        found |= {f"{name}'s child {child.pid}": child for child in process.children(recursive=True)}
    if keeper := keeper_pid(cluster.home / "agent"):
        found["keeper"] = psutil.Process(keeper)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--idle", type=float, default=30, help="seconds to watch the idle cluster")
    idle_s = parser.parse_args().idle
    ensure_distribution()
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(folder)
        try:
            first_s = timed(cluster.up)
            cluster.rota("run", "--", "true")
            down_s = timed(cluster.down)
            again_s = timed(cluster.up)
            cluster.rota("run", "--", "true")
            time.sleep(SETTLE_SECONDS)
            processes = everything(cluster)
            before = {name: cpu_seconds(process) for name, process in processes.items()}
            time.sleep(idle_s)
            rows = {
                name: (
                    process.memory_info().rss / 2**20,
                    100 * (cpu_seconds(process) - before[name]) / idle_s,
                )
                for name, process in processes.items()
            }
        finally:
            cluster.close()

    print(f"ready, new home       {first_s:5.1f} s   target {READY_TARGET_SECONDS} s")
    print(f"ready, existing home  {again_s:5.1f} s   target {READY_TARGET_SECONDS} s")
    print(f"down                  {down_s:5.1f} s")
    print(f"\nidle for {idle_s:g} s, from {SETTLE_SECONDS} s after a job\n{'':26}resident MB   % of a core")
    rows["all"] = tuple(map(sum, zip(*rows.values(), strict=True)))
    rows["target"] = (MEMORY_TARGET_MB, CPU_TARGET_PERCENT)
    for name, (megabytes, percent) in rows.items():
        print(f"{name:26}{megabytes:11.0f}{percent:14.2f}")


if __name__ == "__main__":
    main()
