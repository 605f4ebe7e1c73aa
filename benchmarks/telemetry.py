"""Does a processor keep up with the readings of 1,000 nodes, while it leads and is scraped? Do several share them?"""

import argparse
import statistics
import tempfile
import threading
import time
import urllib.request
from functools import partial
from pathlib import Path

import psutil

from benchmarks.processes import cpu_seconds
from rota.schemas.base import codec
from rota.schemas.messages.commands import SetPolicy
from rota.schemas.spec.policy import CLUSTER, Policy
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.topics import RESOURCES
from tests.support.brokers import Brokers
from tests.support.processors import Bench
from tests.support.telemetry import sample, scrape, total
from tests.support.waiting import until

INTERVAL_SECONDS = 2.0
SCRAPE_EVERY_SECONDS = 15.0


def send_samples(kafka, nodes, gpus, seconds):
    """Send each node's samples, spread evenly over the interval, and return how many. Half of the GPUs are idle."""
    loads = [0.9 * (index % 2) for index in range(gpus)]
    held = {f"1/train.{index}": [index] for index in range(gpus)}
    values = [(f"n{number}", codec.encode(sample(f"n{number}", loads, held))) for number in range(nodes)]
    count, began = int(seconds / INTERVAL_SECONDS) * nodes, time.monotonic()
    with Producer(kafka) as producer:
        for sent in range(count):
            time.sleep(max(0.0, began + sent * INTERVAL_SECONDS / nodes - time.monotonic()))
            node, value = values[sent % nodes]
            producer.send(RESOURCES, value, key=node)
        producer.flush(30)
    return count


def fetch(url):
    urllib.request.urlopen(url).read()


def keep_timing(action, every_s, stop, timings):
    while not stop.wait(every_s):
        began = time.perf_counter()
        action()
        timings.append(time.perf_counter() - began)


def starved_seconds(pid):
    """How long a process's main thread has spent runnable but waiting for a CPU."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9


def measure(bench, arguments):
    processors = [bench.processor().wait_until_leading()]
    processors += [bench.processor().wait_until_ready() for _ in range(arguments.processors - 1)]
    urls = [f"http://127.0.0.1:{each.settings.metrics_port}/metrics" for each in processors]

    def are_assigned():
        counts = [total(scrape(url), "rota_telemetry_partitions") for url in urls]
        return all(counts) and sum(counts) == bench.kafka.partitions

    until(are_assigned)
    processes = [psutil.Process(each.process.pid) for each in processors]
    stop, scrapes, commands = threading.Event(), [], []
    probes = [(partial(fetch, url), SCRAPE_EVERY_SECONDS, stop, scrapes) for url in urls]
    probes.append((lambda: bench.commander.ask(SetPolicy(CLUSTER, Policy(weight=1.0))), 0.1, stop, commands))
    threads = [threading.Thread(target=keep_timing, args=probe) for probe in probes]
    for thread in threads:
        thread.start()
    cpu_before, began = list(map(cpu_seconds, processes)), time.monotonic()
    starved_before = starved_seconds(processes[0].pid)
    sent = send_samples(bench.kafka, arguments.nodes, arguments.gpus, arguments.seconds)
    elapsed_s = time.monotonic() - began
    cores = [(cpu_seconds(each) - was) / elapsed_s for each, was in zip(processes, cpu_before, strict=True)]
    starved = (starved_seconds(processes[0].pid) - starved_before) / elapsed_s
    stop.set()
    for thread in threads:
        thread.join()
    time.sleep(INTERVAL_SECONDS)  # a sample that is not processed within one interval counts as missed
    shown = list(map(scrape, urls))
    folded = [total(each, "rota_telemetry_samples_total") for each in shown]
    lag_s = max(total(each, "rota_telemetry_lag_seconds") for each in shown)
    median_ms, worst_ms = statistics.median(commands) * 1e3, max(commands) * 1e3
    print(f"{arguments.nodes:,} nodes, each with {arguments.gpus} GPUs and as many ranks")
    print(f"samples folded          {sum(folded):,.0f} of {sent:,}  (target: all)")
    print(f"lag of the last sample  {lag_s:.3f} s  (target: under {INTERVAL_SECONDS:g} s)")
    for process, share, own in zip(processes, cores, folded, strict=True):
        megabytes = process.memory_info().rss >> 20
        print(f"processor               {share:.0%} of a core, {megabytes} MB, {own:,.0f} samples")
    print(f"waiting for a CPU       {starved:.0%} of the time  (if high, the machine is too busy to measure)")
    print(f"slowest scrape          {max(scrapes, default=0):.2f} s; {sum(map(len, shown)):,} series in all")
    print(f"a command meanwhile     {median_ms:.0f} ms median, {worst_ms:.0f} ms at worst")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--processors", type=int, default=1)
    parser.add_argument("--gpus", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=34, help="at least 16, to include a scrape")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Brokers(Path(folder)) as broker,
        Bench(broker.fresh(), Path(folder)) as bench,
    ):
        measure(bench, arguments)


if __name__ == "__main__":
    main()
