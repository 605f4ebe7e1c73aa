"""One member's `rota run -- true`, on a quiet cluster and while another member does all that they should not.

python -m benchmarks.careless [--runs N]

The careless member's client and node stand for other machines, so they run at the lowest CPU priority. Kafka, the
scheduler, the gateway, and the other member's node and client do not.
"""

import argparse
import asyncio
import hashlib
import multiprocessing
import os
import statistics
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress

from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from rota.api.server.run import allow_many_files
from rota.sdk.client import Client
from rota.sdk.errors import RotaError
from tests.support.cluster import NODE, Cluster

TARGET = 2
SOCKETS = 10_000
MAX_SECONDS = 600
"""The careless member stops after this long, even if the benchmark has died."""
OWN_NODE = "careless"
PRINTING = "while :; do yes $(seq 100) | head -c 2000000; sleep 0.1; done"
"""About 20 MB a second, five times what a node ships. A plain `yes` would take one of the two cores for itself."""


def job(command, **keys):
    return {"jobs": {"main": {"command": command, "node": OWN_NODE, "workdir": "/", "cpus": 0.1, **keys}}}


def habits(client):
    """By name, what the careless member does, and the seconds between its repeats."""
    big = {
        "defaults": {"command": "true", "node": OWN_NODE, "cpus": 99, "env": {"BIG": "x" * 100_000}},
        "jobs": {f"j{number}": {} for number in range(600)},
    }
    stubborn = "trap '' TERM; sleep 600"
    failed = client.submit(job("head -c 1000000 /dev/urandom > $ROTA_OUTPUT_DIR/data; false"))
    failed.wait(60)

    def upload():
        data = os.urandom(1 << 20)
        client.http.send("PUT", f"/v1/blobs/{hashlib.sha256(data).hexdigest()}", data)

    return {
        "submit large defaults": (lambda: client.submit(big), 1),
        "ask for a grace of ten years": (lambda: client.submit(job(stubborn, grace="3650d")), 0.1),
        "retry": (lambda: client.retry(failed.id), 0.1),
        "name another project": (lambda: client.submit(job("true") | {"project": "other"}), 0.1),
        "fail and retry for ever": (lambda: client.submit(job("false", retries=10**6, retry_delay="0s")), 1),
        "send commands": (lambda: client.set_priority(failed.id + 1, -1), 0),
        "print without end": (lambda: client.submit(job(PRINTING, time_limit="10s")), 10),
        "upload blobs": (upload, 0.1),
        "ask for outputs": (
            lambda: client.http.call("POST", f"/v1/experiments/{failed.id}/outputs", dict),
            1,
        ),
    }


def repeat(name, habit, pause_s, counts, stop):
    while not stop.is_set():
        try:
            habit()
            counts[name, "done"] += 1
        except RotaError:
            counts[name, "refused"] += 1
        time.sleep(pause_s)


async def hold_sockets(url, token, counts, opened, stop):
    async def read(socket):
        async for _ in socket:
            pass

    address, readers = url.replace("http", "ws") + "/v1/ws/cluster", []
    for _ in range(SOCKETS):
        try:
            socket = await connect(
                address, additional_headers={"Authorization": f"Bearer {token}"}, proxy=None
            )
            readers.append(asyncio.create_task(read(socket)))
            counts["open sockets", "done"] += 1
        except InvalidStatus:
            counts["open sockets", "refused"] += 1
            opened.set()
        if stop.is_set():
            break
    opened.set()
    await asyncio.to_thread(stop.wait, MAX_SECONDS)
    stop.set()


def be_careless(url, token, under_way, stop):
    os.nice(19)
    allow_many_files()
    counts = Counter()
    threads = [
        threading.Thread(target=repeat, args=(name, *habit, counts, stop), daemon=True)
        for name, habit in habits(Client(url, token, patience=0)).items()
    ]
    for thread in threads:
        thread.start()
    with suppress(OSError):
        asyncio.run(hold_sockets(url, token, counts, under_way, stop))
    for name in dict.fromkeys(name for name, _ in sorted(counts)):
        print(f"  {name}: {counts[name, 'done']:,} done, {counts[name, 'refused']:,} refused")


def run_seconds(cluster, env, runs):
    seconds = []
    for _ in range(runs):
        started = time.monotonic()
        cluster.rota("run", "--node", NODE, "--", "true", env=env)
        seconds.append(time.monotonic() - started)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=60)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, "--logs-megabytes", "100") as cluster:
        cluster.add_agent(OWN_NODE, "--cpus", "8", wrapper=("nice", "-n", "19"))
        admin = cluster.client
        careless, other = (admin.create_token(name).token for name in ("careless", "other"))
        admin.set_policy({"members": "careless"}, project="own")
        admin.set_policy({"max_time_limit": "1m", "max_uploads": "100M"})
        env = {"ROTA_URL": cluster.url, "ROTA_TOKEN": other}
        quiet = run_seconds(cluster, env, 5 + runs)[5:]

        spawning = multiprocessing.get_context("spawn")
        under_way, stop = spawning.Event(), spawning.Event()
        process = spawning.Process(target=be_careless, args=(cluster.url, careless, under_way, stop))
        process.start()
        try:
            if not under_way.wait(300):
                raise SystemExit("The careless member did not get under way.")
            busy = run_seconds(cluster, env, runs)
        finally:
            stop.set()
            process.join()

    ratio = statistics.median(busy) / statistics.median(quiet)
    for name, seconds in (("Quiet", quiet), ("Beside the careless member", busy)):
        median, late = statistics.median(seconds), statistics.quantiles(seconds, n=10)[-1]
        print(
            f"{name}: median {1000 * median:.0f} ms, 90th percentile {1000 * late:.0f}, worst {1000 * max(seconds):.0f}"
        )
    print(f"The median is {ratio:.2f} times the usual; the target is {TARGET} or less")


if __name__ == "__main__":
    main()
