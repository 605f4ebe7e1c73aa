"""How far each clock is from Kafka's, measured from the time with which a broker stamps each record.

A record's delay adds to every reading, so of the last few the one with the least delay is used.
"""

from collections import deque

from rota.api.ingest.samples import Readings

KEPT_READINGS = 5


class Offset:
    """The seconds by which one clock is ahead of Kafka's."""

    def __init__(self) -> None:
        self._readings: deque[float] = deque(maxlen=KEPT_READINGS)
        self.seconds: float | None = None

    def record_sent(self, sent_at: float, stamped_at: float) -> None:
        """Add a record that this clock's machine wrote."""
        self._readings.append(sent_at - stamped_at)
        self.seconds = max(self._readings)

    def record_read(self, read_at: float, stamped_at: float) -> None:
        """Add a record that this clock's machine read."""
        self._readings.append(read_at - stamped_at)
        self.seconds = min(self._readings)


class NodeClocks:
    """The offset of each node that has a reading."""

    def __init__(self, readings: Readings) -> None:
        self._readings = readings
        self._offsets: dict[str, Offset] = {}
        readings.node_listeners.append(self._record)

    def seconds(self, node: str) -> float | None:
        return self._offsets[node].seconds if node in self._offsets else None

    def _record(self, node: str) -> None:
        if latest := self._readings.latest.get(node):
            if node not in self._offsets:
                self._offsets[node] = Offset()
            self._offsets[node].record_sent(latest.sample.time, latest.received_at)
        else:
            self._offsets.pop(node, None)
