"""`rota export` of a million attempts, with all their events, from a real gateway. The real engine makes the history.

python -m benchmarks.export [--attempts N] [--format parquet|csv]
"""

import argparse
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import duckdb
import psutil

from benchmarks.gateway import CPUS, GRID_JOBS, NODES, SINGLE_JOBS, rounds, row
from rota.schemas.journal.facts import AttemptEnded
from tests.support.brokers import Brokers
from tests.support.cluster import ROTA, clean_environment
from tests.support.gateway import Gateway, Journal, core_with_tokens, secret
from tests.support.waiting import until

ROUND_SECONDS = 30
TARGET_ATTEMPTS = 1_000_000


def write_history(journal, wanted):
    """Returns the number of attempts, which is `wanted` rounded up to a whole round."""
    core, batch, attempts = journal.core, [], 0
    for number in range(NODES):
        core.add_node(f"node{number}", cpus=CPUS)
    core.set_policy(cpu_hour_price=0.05)
    journal.write()
    for made in rounds(core):
        batch += made
        attempts += sum(type(fact) is AttemptEnded for fact in made)
        if len(batch) >= 200 or not core.state.attempts:
            journal.append(batch, flush=not core.state.attempts)
            batch = []
            if attempts >= wanted and not core.state.attempts:
                return attempts
    raise AssertionError("the rounds never end")


def gateway_seconds(gateway):
    """The CPU time of the gateway and its workers."""
    process = psutil.Process(gateway.process.pid)
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children()))


def measure(gateway, folder, format, user, attempts):
    env = clean_environment(folder.with_name("analyst")) | {
        "ROTA_URL": gateway.url,
        "ROTA_TOKEN": secret(user),
    }
    command = [*ROTA, "export", folder, "--format", format, "--json"]
    started, before_s = time.perf_counter(), gateway_seconds(gateway)
    client = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
    peak = 0
    # The kernel's own peak, since `ru_maxrss` would start from the size of this process.
    while not (ended := os.wait4(client.pid, os.WNOHANG))[0]:
        peak = max(peak, peak_bytes(client.pid))
        time.sleep(0.02)
    client.returncode, usage = os.waitstatus_to_exitcode(ended[1]), ended[2]
    assert client.returncode == 0
    seconds = time.perf_counter() - started
    workers = [peak_bytes(each.pid) for each in psutil.Process(gateway.process.pid).children()]
    row(f"export as {user}", f"{seconds:.1f} s", f"{60 * attempts / TARGET_ATTEMPTS:.0f} s")
    row("  the client's CPU time", f"{usage.ru_utime + usage.ru_stime:.1f} s")
    row("  the gateway's, with its workers", f"{gateway_seconds(gateway) - before_s:.1f} s")
    row("  the client's peak memory", f"{peak / 1e6:.0f} MB", "300 MB")
    row("  that of the gateway's largest worker", f"{max(workers) / 1e6:.0f} MB")
    files = list(folder.glob(f"*/*.{format}"))
    row("  its files", f"{len(files)}, with {sum(file.stat().st_size for file in files) / 1e6:.0f} MB")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        query = f"SELECT count(*), count(DISTINCT (job, attempt)) FROM '{folder}/attempts/*.{format}'"
        assert db.sql(query).fetchall() == [(attempts, attempts)]


def peak_bytes(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=TARGET_ATTEMPTS)
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    given = parser.parse_args()
    random.seed(1)
    age_s = ROUND_SECONDS * (given.attempts / (GRID_JOBS + SINGLE_JOBS) + 2)
    with tempfile.TemporaryDirectory() as folder, Brokers(Path(folder)) as brokers:
        kafka, core = brokers.fresh(), core_with_tokens(age_s=age_s, validate=False)
        with Journal(kafka, core) as journal, Gateway(kafka, Path(folder) / "home") as gateway:
            attempts = write_history(journal, given.attempts)
            row("history", f"{attempts:,} attempts, {core.state.position:,} facts", "target")
            gateway.start("/healthz")
            until(lambda: gateway.http.get("/readyz").is_success, 1200, message=gateway.log)
            # A viewer gets one of the gateway's workers at a time, and an admin two.
            for user in ("vera", "root"):
                measure(gateway, Path(folder) / user, given.format, user, attempts)


if __name__ == "__main__":
    main()
