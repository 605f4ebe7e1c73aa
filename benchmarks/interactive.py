"""How fast the streams into a job are: a keystroke's echo, `rota exec true` beside `rota ls`, and a forwarded port.

All go through the real command line, a gateway and an agent, on loopback without TLS.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.brokers import Brokers
from tests.support.cluster import Cluster
from tests.support.work import printed, running

MB = 1_000_000
KEYSTROKES = 500
COMMAND_ROUNDS = 20
TRANSFER_ROUNDS = 5
TRANSFER_MB = 500
MAX_ECHO_MS, MAX_EXEC_RATIO, MIN_MB_PER_SECOND = 10, 2, 100
SERVER = f"""
import os, socket
server = socket.create_server(("127.0.0.1", int(os.environ["ROTA_PORT_DATA"])))
print("listening", flush=True)
while True:
    with server.accept()[0] as client:
        if client.recv(1) == b"d":
            for _ in range({TRANSFER_MB}):
                client.sendall(bytes({MB}))
        else:
            while client.recv({MB}):
                pass
"""


def echo_ms(cluster: Cluster) -> list[float]:
    """The times from typing a character to reading its echo, which the job's terminal makes."""
    keyboard, device = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
    process = cluster.spawn("run", "-it", "--", "echo ready; exec cat", **streams)
    seen, times = b"", []
    while b"ready\r\n" not in seen:
        seen += os.read(keyboard, 4096)
    for _ in range(KEYSTROKES):
        time.sleep(0.02)
        began = time.monotonic()
        os.write(keyboard, b"x")
        if os.read(keyboard, 1) != b"x":
            raise SystemExit("The echo is not the key that was typed.")
        times.append((time.monotonic() - began) * 1000)
    cluster.client.cancel("last")
    process.wait()
    return times


def command_seconds(cluster: Cluster, *args: str) -> float:
    began = time.monotonic()
    cluster.rota(*args)
    return time.monotonic() - began


def mb_per_second(port: int, direction: str) -> float:
    began, buffer, received = time.monotonic(), bytearray(MB), 0
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(direction[0].encode() + b"\0" * (direction == "up"))
        for _ in range(TRANSFER_MB if direction == "up" else 0):
            connection.sendall(buffer)
        connection.shutdown(socket.SHUT_WR)
        while count := connection.recv_into(buffer):
            received += count
    if received != (TRANSFER_MB * MB if direction == "down" else 0):
        raise SystemExit(f"{received} bytes arrived.")
    return TRANSFER_MB / (time.monotonic() - began)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Brokers(Path(folder, "kafka")) as broker,
        Cluster(Path(folder, "cluster"), broker=broker) as cluster,
    ):
        times = echo_ms(cluster)
        echo, slow = statistics.median(times), statistics.quantiles(times, n=100)[-1]
        print(f"A keystroke's echo: median {echo:.1f} ms, p99 {slow:.1f} ms (target {MAX_ECHO_MS} ms)")

        job = running(cluster.client, [sys.executable, "-c", SERVER], ports=["data"])
        printed(cluster.client, job, "listening")
        rounds = [
            (command_seconds(cluster, "ls"), command_seconds(cluster, "exec", job, "--", "true"))
            for _ in range(COMMAND_ROUNDS)
        ]
        listing, entering = map(statistics.median, zip(*rounds, strict=True))
        ratio = entering / listing
        print(f"exec true {entering:.3f} s, ls {listing:.3f} s: {ratio:.2f} times (target {MAX_EXEC_RATIO})")

        forward = cluster.spawn("forward", job, "--json", stdout=subprocess.PIPE)
        ports = (
            json.loads(forward.stdout.readline())["port"],
            int(cluster.client.job(job).ports["data"].rpartition(":")[2]),
        )
        rates = []
        for direction in ("down", "up"):
            rounds = [[mb_per_second(port, direction) for port in ports] for _ in range(TRANSFER_ROUNDS)]
            forwarded, direct = map(statistics.median, zip(*rounds, strict=True))
            rates.append(forwarded)
            print(
                f"A port, {direction}: {forwarded:.0f} MB/s, directly {direct:.0f} (target {MIN_MB_PER_SECOND})"
            )
    sys.exit(echo >= MAX_ECHO_MS or ratio >= MAX_EXEC_RATIO or min(rates) < MIN_MB_PER_SECOND)


if __name__ == "__main__":
    main()
