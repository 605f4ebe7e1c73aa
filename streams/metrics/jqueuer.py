"""JQueuer's gauges on the processor's metrics port.

They include finished jobs, which the live state forgets, so they are folded from the start of the journal on a
separate thread. Every processor does that, but only the leader reports them.
"""

import logging
import threading
import time
from collections.abc import Callable
from typing import Self

from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rota.config.kafka import KafkaSettings
from rota.projections.compat.jqueuer import LABELS, JQueuerView
from rota.streams.journal.reader import JournalReader

log = logging.getLogger(__name__)

READ_SECONDS = 0.5


class JQueuerGauges(Collector):
    """The collector of the `jqueuer_*` gauges. As a context manager, it runs the thread that follows the journal."""

    def __init__(self, kafka: KafkaSettings, registry: CollectorRegistry, leads: Callable[[], bool]) -> None:
        self._reader = JournalReader(kafka)
        self._leads = leads
        self._view = JQueuerView()
        self._lock = threading.Lock()
        self._caught_up = False
        """Nothing is reported until this is set, so that an autoscaler never acts on a partial history."""
        self._closing = False
        self._thread = threading.Thread(target=self._follow, name="jqueuer", daemon=True)
        registry.register(self)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._thread.join()
        self._reader.close()

    def collect(self) -> list[Metric]:
        if not (self._caught_up and self._leads()):
            return []
        families = {
            gauge: GaugeMetricFamily(f"jqueuer_{gauge}", "As in JQueuer.", labels=names)
            for gauge, names in LABELS.items()
        }
        with self._lock:
            for gauge, labels, value in self._view.points(time.time()):
                families[gauge].add_metric([labels[name] for name in LABELS[gauge]], value)
        return list(families.values())

    def _follow(self) -> None:
        try:
            end = self._reader.end_offset()
            while not self._closing:
                facts = self._reader.read(READ_SECONDS)
                with self._lock:
                    for fact in facts:
                        self._view.observe(fact)
                self._caught_up = self._reader.acceptor.offset >= end
        except Exception:
            self._caught_up = False
            log.exception("JQueuer's gauges have stopped, until the processor is restarted")
