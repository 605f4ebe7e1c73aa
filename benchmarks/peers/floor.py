"""The lower bound on a job's start latency in this design: three Kafka hops, one of them flushed, and a spawn."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.peers import work
from rota.streams.kafka import topics
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.tail import Tail
from tests.support.brokers import Brokers

WARM_UP = 500
SAMPLES = 200
PAUSE_SECONDS = 0.005


def floor(folder):
    """The medians, in seconds, of a plain hop, a flushed hop and a process start."""
    with Brokers(folder) as brokers:
        kafka = brokers.fresh()
        with Producer(kafka) as producer:
            hops = [_hop(kafka, producer, topic) for topic in (topics.COMMANDS, topics.JOURNAL)]
    return *hops, statistics.median(_process_start() for _ in range(SAMPLES))


def bare_rate(count, slots):
    """Process starts a second, with no scheduler."""
    started = time.perf_counter()
    with ThreadPoolExecutor(slots) as pool:
        list(pool.map(work.run_nothing, range(count)))
    return count / (time.perf_counter() - started)


def _hop(kafka, producer, topic):
    times = []
    with Tail(kafka, topic, "end") as tail:
        for number in range(WARM_UP + SAMPLES):
            time.sleep(PAUSE_SECONDS if number >= WARM_UP else 0)
            started = time.perf_counter()
            producer.send(topic, b"x" * 500)
            while not tail.read():
                pass
            times.append(time.perf_counter() - started)
    return statistics.median(times[WARM_UP:])


def _process_start():
    before = time.time()
    return work.read_clock() - before
