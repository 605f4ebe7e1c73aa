"""Maintenance windows in forecasts: the capacity that a job cannot use, because it would meet a window."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from rota.projections.live.node import Node


class Outage(NamedTuple):
    """Nodes of one pool that have the same maintenance windows."""

    node: Node
    """One of those nodes."""
    capacity: float
    releases: list[tuple[float, float]]
    """When the jobs that run there now free how much of that capacity."""

    def withheld(self, at: float, time_limit: float) -> float:
        """The free capacity here that a job with this limit may not start on at that time."""
        if self.node.clear_from(at, time_limit) <= at:
            return 0.0
        return self.capacity - sum(part for end, part in self.releases if end > at)

    def ends(self) -> Iterator[float]:
        return (window.end for window in self.node.windows if window.end < math.inf)

    def next_change(self, at: float, time_limit: float) -> float:
        """When these nodes next open or close to a job with this limit."""
        closings = (window.starts_at - time_limit for window in self.node.windows)
        return min((time for time in (*closings, *self.ends()) if time > at), default=math.inf)
