"""The gateway on a journal of a million facts, through real Kafka. The real engine makes that history beforehand.

python -m benchmarks.gateway [--facts N] [--clients N]
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
from pathlib import Path

import psutil
import uvloop
from websockets.asyncio.client import connect

from benchmarks.processes import cpu_seconds
from rota import specfile
from rota.api.server.run import allow_many_files
from rota.schemas.base import codec
from rota.schemas.messages import commands, reports
from rota.schemas.spec.policy import Actor
from tests.support.brokers import Brokers
from tests.support.gateway import Gateway, Journal, core_with_tokens, secret

NODES, CPUS = 100, 8
GRID_JOBS, SINGLE_JOBS = 700, 100
"""Each round of the history is one grid, and this many experiments of one job."""
CHANGES = 20
REPEATS = 9


def spec(**keys):
    return specfile.from_json(codec.encode({"jobs": {"main": {"command": "true", **keys}}}))


def rounds(core):
    """Yield the facts of each round. This bypasses `Core.settle`, whose checks would take most of the time."""
    engine, state, single, grid = core.engine, core.state, spec(), spec(count=GRID_JOBS)

    def schedule():
        while engine.schedule(core.now):
            pass

    while True:
        for number, each in enumerate([grid, *[single] * SINGLE_JOBS]):
            actor, name = Actor(f"user{number % 20}", "member"), f"{state.position}-{number}"
            engine.handle(
                commands.Command(name, state.timeline, state.now, actor, commands.Submit(each)), core.now
            )
        schedule()
        yield engine.drain().facts
        core.now += 30
        for name, node in state.nodes.items():
            sent = [report for job in node.ranks for report in reports_of(job)]
            engine.handle(core.record(name, *sent), core.now)
            yield engine.drain().facts


def reports_of(job):
    used = reports.Usage(cpu_seconds=random.uniform(0, 30), peak_memory_bytes=random.randrange(1 << 30))
    elapsed = random.uniform(29, 30)
    yield reports.TaskStarted(job, 1, 0, 0)
    yield reports.TaskEnded(job, 1, 0, 0, 0, elapsed)
    yield reports.RankEnded(
        job, 1, 0, "exit", 0, elapsed=elapsed, usage=used, metrics={"loss": random.random()}
    )


def write_history(journal, facts):
    core = journal.core
    for number in range(NODES):
        core.add_node(f"node{number}", cpus=CPUS)
    journal.write()
    batch = []
    for made in rounds(core):
        batch += made
        if len(batch) >= 200 or not core.state.attempts:
            journal.append(batch, flush=not core.state.attempts)
            batch = []
            if core.state.position >= facts and not core.state.attempts:
                return


def row(name, figure, target=""):
    print(f"{name:50} {figure:>40}   {target}", flush=True)


def timed(action, *args, **query):
    started = time.perf_counter()
    action(*args, **query)
    return time.perf_counter() - started


def measure_replay(gateway, facts):
    seconds = timed(gateway.start)
    spent_s = cpu_seconds(psutil.Process(gateway.process.pid))
    row(
        "rebuild from Kafka, process start included",
        f"{facts / seconds:,.0f} facts/s, {seconds:.1f} s",
        "100,000",
    )
    row("  its CPU time", f"{spent_s / facts * 1e6:.1f} µs a fact")
    gateway.stop()
    row(
        "  its database",
        f"{(gateway.home / 'gateway' / 'history.db').stat().st_size / facts:.0f} bytes a fact",
    )
    row("restart with that database", f"{timed(gateway.start):.1f} s")
    started = time.perf_counter()
    audit = gateway.get("/v1/audit")
    rate = audit["facts"] / (time.perf_counter() - started)
    row("audit", f"{rate:,.0f} facts/s, {len(audit['violations'])} violations", "100,000")


def measure_queries(gateway, state):
    def fetch(path):
        gateway.fetch(f"/v1/{path}").raise_for_status()

    positions = [random.randrange(state.position) for _ in range(REPEATS)]
    past = [timed(gateway.get, "/v1/experiments", at=at, limit=50) for at in positions]
    row(
        "ls --at, random positions", f"median {statistics.median(past):.2f} s, worst {max(past):.2f} s", "2 s"
    )
    process = psutil.Process(gateway.process.pid)
    grid = (SINGLE_JOBS + 1) * 3 + 1
    for path in (
        "experiments?limit=1000",
        "experiments?limit=50&user=user7&node=node3",
        "experiments?state=failed",
        "experiments?search=nothing",
        f"experiments/{grid}",
        f"experiments/{grid}/results?sort=loss",
        "nodes",
        "events?order=desc",
        f"events?ref={grid}/main.5",
        "events?type=node.lost",
        "events?node=node3&limit=100",
        "usage",
        "usage?since=1h",
    ):
        before_s = cpu_seconds(process)
        times_ms = [1000 * timed(fetch, path) for _ in range(REPEATS)]
        spent_ms = 1000 * (cpu_seconds(process) - before_s) / REPEATS
        middle_ms = statistics.median(times_ms)
        row(path, f"median {middle_ms:.0f} ms, worst {max(times_ms):.0f} ms, CPU {spent_ms:.0f} ms", "100 ms")


async def measure_sockets(gateway, journal, path, clients):
    """Measure the delay from writing a submission to the journal until each WebSocket client has received it."""
    core, url = journal.core, f"ws://127.0.0.1:{gateway.port}/v1/ws/{path}"
    options = {
        "additional_headers": {"Authorization": f"Bearer {secret('root')}"},
        "proxy": None,
        "max_size": None,
    }
    sockets = [await connect(url, **options) for _ in range(clients)]

    async def received(socket, word):
        while word not in await socket.recv(decode=False):
            pass
        return time.perf_counter()

    process = psutil.Process(gateway.process.pid)
    delays, before_s = [], cpu_seconds(process)
    for change in range(CHANGES):
        name = f"probe-{path}-{change}."
        listening = asyncio.gather(*(received(socket, name.encode()) for socket in sockets))
        core.submit({"main": {}}, name=name)
        await asyncio.sleep(random.uniform(0.1, 0.3))
        started = time.perf_counter()
        journal.write()
        delays += [at - started for at in await asyncio.wait_for(listening, 60)]
    cuts = statistics.quantiles(delays, n=100)
    row(
        f"{clients:,} clients of /v1/ws/{path}",
        f"median {1000 * cuts[49]:.0f} ms, p99 {1000 * cuts[98]:.0f} ms",
        "250 ms",
    )
    row("  the gateway's CPU time", f"{1000 * (cpu_seconds(process) - before_s) / CHANGES:.0f} ms a change")
    own, workers = process.memory_info().rss, sum(child.memory_info().rss for child in process.children())
    row("  the gateway's memory", f"{own / 2**20:.0f} MB, and {workers / 2**20:.0f} MB in workers", "400 MB")
    for socket in sockets:
        socket.transport.abort()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", type=int, default=1_000_000)
    parser.add_argument("--clients", type=int, default=1000)
    given = parser.parse_args()
    random.seed(1)
    allow_many_files()
    with tempfile.TemporaryDirectory() as folder, Brokers(Path(folder)) as brokers:
        kafka, core = brokers.fresh(), core_with_tokens(age_s=given.facts / 200, validate=False)
        with Journal(kafka, core) as journal, Gateway(kafka, Path(folder) / "home") as gateway:
            write_history(journal, given.facts)
            state = core.state
            row("history", f"{state.position:,} facts, {state.last_experiment:,} experiments", "target")
            measure_replay(gateway, state.position)
            measure_queries(gateway, state)
            for path in ("cluster", "events"):
                uvloop.run(measure_sockets(gateway, journal, path, given.clients))


if __name__ == "__main__":
    main()
