"""The dashboard in headless Chromium, on a real cluster: first useful paint, scrolling, and memory.

python -m benchmarks.dashboard               # a million log lines, a 100,000-job grid, 1,000 STAND-IN nodes
python -m benchmarks.dashboard --minutes 10  # memory over a longer stream

Chromium draws without a GPU here, and shares the machine with the cluster.
"""

import argparse
import contextlib
import multiprocessing
import random
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from rota.agents.state.session import Outbox, Session
from rota.schemas.base import codec
from rota.schemas.messages import parts
from rota.schemas.messages.orders import Dispatch, Start, Sync
from rota.schemas.messages.reports import TaskStarted
from rota.schemas.messages.samples import GpuReading, HostReading, Sample
from rota.schemas.spec.inventory import Gpu, Inventory
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import ORDERS, REPORTS, RESOURCES
from tests.support.brokers import Brokers
from tests.support.browser import Tab, chromium
from tests.support.cluster import Cluster
from tests.support.waiting import until

GIB = 1 << 30
SAMPLE_SECONDS = 5.0
PARTS = ("log", "stream", "grid", "nodes")
STREAM = """while :; do seq -f 'step %g of a steady stream of output' 200; sleep 0.1
echo "{\\"loss\\": $RANDOM, \\"step\\": $((++step))}" >> $ROTA_METRICS_FILE; done"""

# Records the time of the frame after the one in which the element first exists: the first in which a user sees
# it.
WATCH_FOR = """(function look() {
  if (!document.querySelector(%r)) return requestAnimationFrame(look);
  requestAnimationFrame(() => (window.paintedAt = performance.now()));
})()"""

SCROLL = """async (list) => {
  const frames = [];
  list.scrollIntoView();
  list.scrollTop = (list.scrollHeight - list.clientHeight) / 3;
  for (let last = await new Promise(requestAnimationFrame); frames.length < 120; ) {
    list.scrollTop += 60;
    const now = await new Promise(requestAnimationFrame);
    frames.push(now - last);
    last = now;
  }
  return frames;
}"""


def sample(name, timeline):
    host = HostReading(random.uniform(8, 60), 200 * GIB, 512 * GIB, 300 * GIB, 1024 * GIB, 1e6, 1e6)
    gpus = [
        GpuReading(index, f"GPU-{name}-{index}", "A100", True, random.random(), 30 * GIB, 40 * GIB)
        for index in range(8)
    ]
    return Sample(name, timeline, time.time(), SAMPLE_SECONDS, host, gpus)


def stand_in(kafka, count):
    """Run stand-in nodes of eight GPUs, which follow the real protocol, start nothing, and send synthetic samples."""
    sessions, sample_at, unpacker = {}, {}, parts.Unpacker(Dispatch)
    with Producer(kafka) as producer, Tail(kafka, ORDERS, "end") as tail:
        for name in (f"gpu-{number:04}" for number in range(count)):
            gpus = [Gpu(index, f"GPU-{name}-{index}", "A100") for index in range(8)]
            sessions[name] = Session(
                name, "first", 1, Inventory(64_000, 512 * GIB, gpus), Outbox(), time.time()
            )
            sample_at[name] = time.time() + random.uniform(0, SAMPLE_SECONDS)
        while True:
            for record in tail.read(0.1):
                session = sessions.get((record.key or b"").decode())
                dispatch = unpacker.feed(record.value) if session else None  # a real node's are encrypted
                wanted = session.receive(dispatch, time.time()) if session and dispatch else []
                for order in [rank.start for rank in wanted.ranks] if isinstance(wanted, Sync) else wanted:
                    if isinstance(order, Start):
                        session.report(TaskStarted(order.job, order.attempt, order.rank, 0), time.time())
            now = time.time()
            for name, session in sessions.items():
                if due := session.record(now):
                    producer.send(REPORTS, codec.encode(due))
                if session.synced and now > sample_at[name]:
                    sample_at[name] += SAMPLE_SECONDS
                    producer.send(RESOURCES, codec.encode(sample(name, session.outbox.timeline)), key=name)
            time.sleep(0.05)


def browser_cpu_seconds():
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:2]) if "chrom" in process.name() else 0.0
    return total


def let_window_open():
    """Wait until the browser is idle. A new window spends about a second of CPU on its own address bar."""
    for _ in range(20):
        before = browser_cpu_seconds()
        time.sleep(0.25)
        if browser_cpu_seconds() - before < 0.03:
            return


class Bench:
    """The dashboard's measurements, on one cluster and one browser."""

    def __init__(self, cluster, browser, seconds, loads):
        self.loads = loads
        self.cluster, self.client, self.browser, self.seconds = cluster, cluster.client, browser, seconds
        with contextlib.closing(Tab(browser, cluster.url).sign_in(cluster.token)) as tab:
            self.signed_in = tab.context.storage_state()

    @contextlib.contextmanager
    def opened(self, path, useful):
        """Open a page in a new profile, with nothing cached, and wait until the selector `useful` is painted."""
        with contextlib.closing(Tab(self.browser, self.cluster.url, storage_state=self.signed_in)) as tab:
            tab.context.set_default_timeout(300_000)
            self.devtools = tab.context.new_cdp_session(tab.page)
            self.devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
            tab.page.add_init_script(WATCH_FOR % useful)
            let_window_open()
            tab.visit(path).wait_for_function("() => window.paintedAt")
            yield tab.page
            if tab.errors:
                raise RuntimeError(tab.errors[0])

    def cpu_seconds(self):
        """The CPU time of the open page's main thread, which a busy machine distorts less than wall time."""
        metrics = self.devtools.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    def paint(self, label, path, useful):
        times = []
        for _ in range(self.loads):
            with self.opened(path, useful) as page:
                times.append(page.evaluate("() => window.paintedAt") / 1000)
                cpu = self.cpu_seconds()
        spread = f"worst {max(times):.2f} s, page CPU {cpu:.2f} s"
        print(f"{label}: first useful paint {statistics.median(times):.2f} s (target 1 s; {spread})")

    def scroll(self, label, page, selector):
        before = self.cpu_seconds()
        frames = page.locator(selector).first.evaluate(SCROLL)
        cpu = f"page CPU {(self.cpu_seconds() - before) * 1000 / len(frames):.1f} ms a frame"
        median, slow = statistics.median(frames), statistics.quantiles(frames, n=20)[-1]
        print(f"{label}: scrolling frames {median:.0f} ms, p95 {slow:.0f} ms (target 17 ms; {cpu})")

    def memory(self, label, page):
        heaps = []
        for _ in range(4):
            page.wait_for_timeout(self.seconds * 250)
            self.devtools.send("HeapProfiler.collectGarbage")
            heaps.append(f"{self.devtools.send('Runtime.getHeapUsage')['usedSize'] / 1e6:.1f}")
        print(
            f"{label}: heap after each quarter of {self.seconds:.0f} s: {', '.join(heaps)} MB (target: flat)"
        )

    def log(self):
        command = r"seq -f $'\033[32mINFO\033[0m step %.0f, loss 0.1234, 512 samples a second' 1000000"
        experiment = self.client.submit({"jobs": {"talk": {"command": command}}})
        experiment.wait(300)
        b"".join(self.client.logs(f"{experiment.id}/talk", tail=1))  # waits until the gateway has it all
        label, path = "A million log lines", f"experiments/{experiment.id}/jobs/talk"
        self.paint(label, path, ".line")
        with self.opened(path, ".line") as page:
            began = time.monotonic()
            page.get_by_role("button", name="Load all").click()
            page.get_by_text("1,000,000 lines").wait_for()
            print(f"{label}: all loaded in {time.monotonic() - began:.1f} s")
            self.scroll(label, page, ".log")

    def stream(self):
        experiment = self.client.submit({"jobs": {"talk": {"command": STREAM}}})
        with self.opened(f"experiments/{experiment.id}/jobs/talk", ".line") as page:
            self.memory("Some 2,000 lines and 10 metrics a second", page)
        self.client.cancel(experiment.id)

    def grid(self):
        job = {"command": "true", "grid": {"seed": "1..1000", "fold": "1..100"}, "gpus": 64}
        label, number = "A 100,000-job grid", self.client.submit({"jobs": {"sweep": job}}).id
        self.paint(label, f"experiments/{number}", "[role=cell]")
        with self.opened(f"experiments/{number}", "[role=cell]") as page:
            page.get_by_text("100,000 of 100,000 jobs").wait_for()
            print(f"{label}: all loaded in {page.evaluate('() => performance.now()') / 1000:.1f} s")
            self.scroll(label, page, ".table")

    def nodes(self, count):
        label = f"{count:,} stand-in nodes of 8 GPUs, each sampled every {SAMPLE_SECONDS:g} s"
        nodes = multiprocessing.get_context("spawn").Process(
            target=stand_in, args=(self.cluster.kafka, count)
        )
        nodes.start()
        try:
            busy = self.client.submit(
                {"jobs": {"train": {"command": "true", "gpus": 4, "count": count * 3 // 2}}}
            )
            until(lambda: self.client.poll(busy.id, 1).counts.keys() == {"running"}, timeout=300)
            until(lambda: not self.client.node(f"gpu-{count - 1:04}").stale, timeout=300)
            self.paint(label, "", "a.gpu")
            with self.opened("", "a.gpu") as page:
                self.scroll(label, page, ".nodes")
                self.memory(label, page)
        finally:
            nodes.kill()
            nodes.join()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument(
        "--minutes", type=float, default=0.25, help="how long to watch memory, for each stream"
    )
    parser.add_argument("--loads", type=int, default=3, help="how often to open each page")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="rota-") as folder,
        Brokers(Path(folder, "kafka")) as broker,
        Cluster(folder, "--address", "127.0.0.1", broker=broker) as cluster,
        chromium() as browser,
    ):
        bench = Bench(cluster, browser, options.minutes * 60, options.loads)
        parts = bench.log, bench.stream, bench.grid, lambda: bench.nodes(options.nodes)
        for name, part in zip(PARTS, parts, strict=True):
            if name in options.only:
                part()


if __name__ == "__main__":
    main()
