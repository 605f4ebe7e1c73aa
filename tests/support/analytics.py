"""A small history with every kind of ending, and ways to read an export."""

from datetime import UTC, datetime

import duckdb

from rota.schemas.messages import commands, reports
from rota.schemas.messages.parts import PROTOCOL
from rota.schemas.spec.inventory import Gpu, Inventory
from rota.schemas.spec.policy import project_scope
from tests.support.gateway import core_with_tokens

HOUR = 3600
GIB = 1 << 30
START = datetime(2025, 1, 31, 22, tzinfo=UTC).timestamp()
SECRET = "the-value-of-a-variable"


def query(sql):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.sql("SET TimeZone = 'UTC'")
        found = db.sql(sql)
        return [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]


def rows(folder, table, format="parquet"):
    return query(f"FROM '{folder}/{table}/*.{format}'")


def used(cpu_hours, gpu_hours=None, gib=1):
    return {"usage": reports.Usage(cpu_hours * HOUR, gpu_hours and gpu_hours * HOUR, gib * GIB)}


def history():
    """Two hours before February 2025 begins, on the nodes `a100`, `mixed` and `flaky`. Every job has ended."""
    core = core_with_tokens(age_s=datetime.now(UTC).timestamp() - START + 60)
    core.now = START
    core.add_node("a100", cpus=16, gpus=4)
    core.add_node("flaky", cpus=4)
    gpus = [Gpu(0, "GPU-a", "T4"), Gpu(1, "GPU-b", "V100")]
    hello = reports.Hello("nonce", PROTOCOL, 1, Inventory(8000, 64 * GIB, gpus))
    core.take(reports.Reports("mixed", "first", "first", "", 0, hello=hello))

    # 1: a run of four hours across the month's end and two prices; and a job that waits for its GPUs.
    train = {"gpus": 4, "cpus": 2, "memory": "8G", "node": "a100", "env": {"KEY": SECRET}}
    core.submit({"train": train, "report": {"needs": "train"}}, project="vision", name="=1+1")
    core.submit({"main": {"gpus": 1, "node": "a100"}}, user="bob", project="speech")  # 2
    core.advance(HOUR)
    core.set_policy(gpu_hour_price=2, cpu_hour_price=0.5)
    core.advance(2 * HOUR)
    core.set_policy(gpu_hour_price=3, cpu_hour_price=0.5)
    core.set_policy(project_scope("speech"), gpu_hour_price=1)
    core.advance(HOUR)
    core.end("1/train", metrics={"loss": 0.25}, **used(4, 8, gib=2))
    core.advance(HOUR)
    core.end("1/report", **used(1))
    core.end("2/main", 1, **used(0.5, 0.5))

    # 2 is retried, and fails again.
    core.act(commands.Retry, 2)
    core.advance(HOUR)
    core.end("2/main", 1, **used(0.5, 0.5))

    # 3: a gang on two models of GPU, whose ranks end an hour apart.
    core.submit({"gang": {"ranks": 2, "gpus": 1, "node": "mixed"}}, project="vision")
    core.advance(HOUR)
    core.end("3/gang", rank=1, **used(1, 1, gib=3))
    core.advance(HOUR)
    core.end("3/gang", rank=0, **used(1, 1))

    # 4: a grid in which one job is retried after a delay, and the rest are cancelled before they start.
    grid = {"grid": {"x": ["-a", "b", "c", "d", "e"]}, "max_parallel": 1, "retries": 1, "retry_delay": "2s"}
    core.submit({"sweep": grid | {"node": "a100"}}, user="bob", project="speech")
    core.advance(60)
    core.end("4/sweep.0", 1)
    core.tick(3)
    core.advance(60)
    core.end("4/sweep.1")
    core.advance(60)
    core.end("4/sweep.0", **used(0.01))
    core.act(commands.Cancel, 4)
    core.finish_stopping()

    # 5: its node is lost, and returns with the result.
    core.submit({"main": {"node": "flaky"}}, project="vision")
    core.silent.add("flaky")
    while "5/main" in core.state.attempts:
        core.tick()
    core.silent.clear()
    late = reports.RankEnded("5/main", 1, 0, "exit", 0, elapsed=20.0, metrics={"loss": 0.5})
    core.take(core.record("flaky", late))
    core.tick(2)
    assert core.job_state("5/main") == "succeeded"
    return core
