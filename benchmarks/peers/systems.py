"""Each system behind the same measurements, all on 127.0.0.1. Each returns seconds."""

import contextlib
import logging
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.peers import work
from rota.sdk.client import Client
from tests.support.cluster import ROTA, Cluster
from tests.support.waiting import free_port, until

BIN = Path(sys.executable).parent
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
MOST_SLOTS = 16
USERS = 4
THREADS = 8


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def in_threads(action, items):
    """Call `action` with each item, in a thread each, and return the results."""
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(action, items))


def require(condition, what):
    if not condition:
        raise RuntimeError(f"{what} did not all succeed")


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, **QUIET, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


class Rota:
    """Rota with the defaults of `rota up`.

    The node offers 16 CPUs, and each job asks for 16 divided by the slots.
    """

    name = "Rota"

    def __init__(self, stack, folder):
        self.cluster = stack.enter_context(Cluster(folder, "--cpus", str(MOST_SLOTS)))
        self.client = self.cluster.client
        tokens = [self.client.create_token(f"user{number}").token for number in range(THREADS)]
        self.members = [stack.enter_context(Client(self.cluster.url, token)) for token in tokens]

    def run(self, jobs, client=None):
        submission = (client or self.client).submit({"jobs": jobs})
        require(submission.wait().state == "succeeded", "Rota's jobs")
        return submission.id

    def batch(self, count, slots):
        jobs = {"true": {"command": work.NOTHING, "count": count, "cpus": MOST_SLOTS // slots}}
        return timed(lambda: self.run(jobs))

    def busy_batch(self, count):
        never = self.members[-1].submit(
            {"jobs": {"huge": {"command": work.NOTHING, "cpus": 10 * MOST_SLOTS}}}
        )
        jobs = {"true": {"command": work.NOTHING, "count": count // USERS}}
        seconds = timed(lambda: in_threads(lambda member: self.run(jobs, member), self.members[:USERS]))
        self.client.cancel(never.id)
        return seconds

    def separate(self, count):
        def submit(member):
            document = {"jobs": {"true": {"command": work.NOTHING}}}
            last = [member.submit(document) for _ in range(count // THREADS)][-1]
            last.wait()

        def is_done():
            states = ("queued", "running")
            return not any(list(self.client.experiments(state=state, limit=1)) for state in states)

        def run():
            in_threads(submit, self.members)
            until(is_done)

        seconds = timed(run)
        require({each.state for each in self.client.experiments(limit=count)} == {"succeeded"}, "Rota's jobs")
        return seconds

    def start_delay(self):
        before = time.time()
        id = self.run({"clock": {"command": work.CLOCK}})
        return float(b"".join(self.client.logs(f"{id}/clock"))) - before

    def chain(self, length):
        jobs = {
            f"j{n}": {"command": work.NOTHING, "needs": [f"j{n - 1}"] if n else []} for n in range(length)
        }
        return timed(lambda: self.run(jobs))

    def command_line(self):
        return timed(lambda: subprocess.run([*ROTA, "ls"], env=self.cluster.env, check=True, **QUIET))


class Celery:
    """One Celery worker, with Redis as its broker and result store."""

    def __init__(self, stack, folder, slots, pool):
        import redis

        from benchmarks.peers.celery_app import make_app

        self.name = f"Celery, {pool}"
        port = free_port()
        url = f"redis://127.0.0.1:{port}"
        stack.enter_context(
            running(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], cwd=folder)
        )
        self.env = os.environ | {"PEERS_REDIS": url, "C_FORCE_ROOT": "1"}
        self.celery = [BIN / "celery", "-A", "benchmarks.peers.celery_app"]
        flags = ["--pool", pool, "--concurrency", str(slots), "--hostname", "worker@127.0.0.1"]
        flags += ["--without-gossip", "--without-mingle", "--without-heartbeat"]

        def redis_answers():
            with contextlib.suppress(redis.ConnectionError), redis.Redis.from_url(url) as connection:
                return connection.ping()

        until(redis_answers)
        stack.enter_context(running([*self.celery, "worker", *flags], env=self.env))
        self.app = make_app(url)
        self.nothing = self.app.tasks["run_nothing"]
        self.nothing.delay().get(timeout=120)

    def batch(self, count, slots):
        from celery import group

        def run():
            results = group((self.nothing.s() for _ in range(count)), app=self.app)().get(timeout=600)
            require(results == [0] * count, "Celery's tasks")

        return timed(run)

    def busy_batch(self, count):
        """Celery has no users and no sizes, so the task that can never run is on a queue that no worker serves."""
        from celery import group

        def run():
            groups = [
                group((self.nothing.s() for _ in range(count // USERS)), app=self.app)() for _ in range(USERS)
            ]
            require(not any(any(each.get(timeout=600)) for each in groups), "Celery's tasks")

        self.nothing.apply_async(queue="unserved", ignore_result=True)
        return timed(run)

    def separate(self, count):
        def submit(_):
            results = [self.nothing.delay() for _ in range(count // THREADS)]
            require(not any(each.get(timeout=600) for each in results), "Celery's tasks")

        return timed(lambda: in_threads(submit, range(THREADS)))

    def start_delay(self):
        before = time.time()
        return self.app.tasks["read_clock"].delay().get(timeout=60) - before

    def chain(self, length):
        from celery import chain

        return timed(
            lambda: chain([self.nothing.s() for _ in range(length)], app=self.app)().get(timeout=600)
        )

    def command_line(self):
        # Celery's fastest query: it names one worker, and so does not wait for others to answer.
        command = [*self.celery, "inspect", "active", "--destination", "worker@127.0.0.1"]
        return timed(lambda: subprocess.run(command, env=self.env, check=True, **QUIET))


class Dask:
    """Two worker processes that share the slots as threads. The scheduler is in the client's process."""

    name = "Dask"

    def __init__(self, stack, folder, slots):
        import dask
        import distributed

        # Without queueing it sends all tasks to the workers at once, which is fastest for this work.
        settings = {
            "distributed.scheduler.worker-saturation": "inf",
            "distributed.worker.profile.enabled": False,
        }
        stack.enter_context(dask.config.set(settings | {"temporary-directory": str(folder)}))
        cluster = distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=slots // 2,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        )
        self.client = stack.enter_context(
            distributed.Client(stack.enter_context(cluster), set_as_default=False)
        )

    def batch(self, count, slots):
        def run():
            results = self.client.gather(self.client.map(work.run_nothing, range(count), pure=False))
            require(results == [0] * count, "Dask's tasks")

        return timed(run)

    def busy_batch(self, count):
        def run(_):
            results = self.client.gather(self.client.map(work.run_nothing, range(count // USERS), pure=False))
            require(not any(results), "Dask's tasks")

        never = self.client.submit(work.run_nothing, resources={"GPU": 1}, pure=False)
        seconds = timed(lambda: in_threads(run, range(USERS)))
        never.cancel()
        return seconds

    def separate(self, count):
        def submit(_):
            futures = [self.client.submit(work.run_nothing, pure=False) for _ in range(count // THREADS)]
            require(not any(self.client.gather(futures)), "Dask's tasks")

        return timed(lambda: in_threads(submit, range(THREADS)))

    def start_delay(self):
        before = time.time()
        return self.client.submit(work.read_clock, pure=False).result() - before

    def chain(self, length):
        name = f"hop{time.time_ns()}"
        graph = {(name, n): (work.run_nothing, (name, n - 1) if n else None) for n in range(length)}
        return timed(lambda: self.client.get(graph, (name, length - 1)))
