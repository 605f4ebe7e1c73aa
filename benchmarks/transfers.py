"""How fast outputs reach another node, beside `tar | tar` over loopback, and in how much memory.

Two real agents with separate folders, and one gateway between them. Rota's time is a job's staging time: from
its placement to its start. Rounds alternate, and the medians are compared.
"""

import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from tests.support.brokers import Brokers
from tests.support.cluster import NODE, Cluster

MB = 1_000_000
ROUNDS = 5
RECEIVER = "receiver"
SMALL_FILES = """
import os
for number in range(10_000):
    os.makedirs(folder := f"{os.environ['ROTA_OUTPUT_DIR']}/{number // 100}", exist_ok=True)
    with open(f"{folder}/{number}", "wb") as file:
        file.write(os.urandom(4096))
"""
WORK = {
    "1 GB in one file": (f'head -c {1000 * MB} /dev/urandom > "$ROTA_OUTPUT_DIR/model"', 1 / 2),
    "10,000 files of 4 KB": ([sys.executable, "-c", SMALL_FILES], 1 / 3),
}
"""The command that writes each output, and the share of tar's rate that Rota must reach."""


def tar_seconds(source: Path, target: Path) -> float:
    target.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as server:
        sending = socket.create_connection(server.getsockname())
        receiving, _ = server.accept()
    began = time.monotonic()
    with sending, receiving:
        pack = subprocess.Popen(["tar", "-C", source, "-c", "."], stdout=sending)
        unpack = subprocess.Popen(["tar", "-C", target, "-x"], stdin=receiving)
    if pack.wait() or unpack.wait():
        raise SystemExit("tar failed")
    seconds = time.monotonic() - began
    shutil.rmtree(target)
    return seconds


def rota_seconds(cluster: Cluster, maker: int, source: Path) -> float:
    job = {
        "command": f'diff -r "$ROTA_INPUT_DIR/{maker}/make" {source}',
        "inputs": f"{maker}/make",
        "node": RECEIVER,
    }
    ended = cluster.client.submit({"jobs": {"use": job}}).wait(600)
    if ended.state != "succeeded":
        raise SystemExit(f"The copy is not whole: {ended.jobs[0].message}")
    attempt = ended.jobs[0].attempts[-1]
    cluster.client.remove(ended.id)
    while any((cluster.folder / RECEIVER / "outputs").glob(f".rota-{ended.id}-*")):
        time.sleep(0.05)
    return (
        datetime.fromisoformat(attempt.started_at) - datetime.fromisoformat(attempt.placed_at)
    ).total_seconds()


def peak_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Brokers(Path(folder, "kafka")) as broker,
        Cluster(Path(folder, "cluster"), broker=broker) as cluster,
    ):
        pids = {"sender": cluster.pid("agent"), "gateway": cluster.pid("gateway")}
        pids[RECEIVER] = cluster.add_agent(RECEIVER).pid
        missed = False
        for name, (command, target) in WORK.items():
            maker = cluster.client.submit({"jobs": {"make": {"command": command, "node": NODE}}}).wait(600).id
            source = cluster.home / "agent" / "outputs" / str(maker) / "make"
            before = {role: peak_bytes(pid) for role, pid in pids.items()}
            rounds = [
                (tar_seconds(source, Path(folder, "tar")), rota_seconds(cluster, maker, source))
                for _ in range(ROUNDS)
            ]
            tar, rota = map(statistics.median, zip(*rounds, strict=True))
            grown = ", ".join(
                f"{role} +{(peak_bytes(pid) - before[role]) / MB:.0f}" for role, pid in pids.items()
            )
            print(
                f"{name:<22} tar {tar:.2f} s, Rota {rota:.2f} s: {tar / rota:.2f} of tar's rate (target {target:.2f})"
            )
            print(f"{'':<22} peak memory in MB: {grown}", flush=True)
            missed |= tar / rota < target
    sys.exit(missed)


if __name__ == "__main__":
    main()
