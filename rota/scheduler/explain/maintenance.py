"""Maintenance windows, in the words of `rota why`."""

import math

from rota.projections.live.experiment import Attempt, Group
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.lifecycle.maintenance import limit_ends_at
from rota.schemas.base.units import format_duration, listed
from rota.schemas.views import whole_timestamp


def node_reason(node: Node, ends_by: float) -> str:
    cause = "the job has no time_limit" if ends_by == math.inf else "the job's time_limit would run into it"
    return f"has maintenance from {whole_timestamp(node.windows[0].starts_at)}, and {cause}"


def drained_until(node: Node) -> str:
    """When a node that is in maintenance returns, as the end of a phrase."""
    end = node.clear_from(node.windows[0].starts_at, 1e-6) if node.windows else math.inf
    return "until it is undrained" if end == math.inf else f"until {whole_timestamp(end)}"


def under_way(nodes: list[Node], group: Group, now: float) -> str:
    """For a job whose only usable nodes are in maintenance."""
    return f"It waits for the maintenance of {listed(node.name for node in nodes)}, {_until_clear(nodes, group, now)}."


def _until_clear(nodes: list[Node], group: Group, now: float) -> str:
    clear = min(node.clear_from(now, group.longest_time_limit or math.inf) for node in nodes)
    return "until an admin's `rota undrain`" if clear == math.inf else f"until {whole_timestamp(clear)}"


def ahead(nodes: list[Node], group: Group, now: float) -> str:
    """For a job that may not start on these nodes, because it could still be running when their windows start."""
    limit, names = group.longest_time_limit, listed(node.name for node in nodes)
    cause = "It has no time_limit, so it could" if limit is None else "Its time_limit would"
    wait = _until_clear(nodes, group, now)
    text = f"{cause} run into the maintenance of {names}, and it cannot start there {wait}."
    gap = max(node.windows[0].starts_at for node in nodes) - now
    if gap <= 1:
        return text
    return f"{text} With a time_limit under {format_duration(gap)} it could: see `rota set`."


def eviction(state: State, attempt: Attempt, now: float) -> str:
    """For a running job that a window will evict unless it has ended by then. Empty for any other."""
    nodes = (state.nodes[rank.node] for rank in attempt.ranks if not rank.ended)
    node = min(nodes, key=lambda node: node.evicts_at, default=None)
    if node is None or attempt.stopping or node.evicts_at >= limit_ends_at(state, attempt, now):
        return ""
    return f"Maintenance of {node.name} evicts it at {whole_timestamp(node.evicts_at)}, if it still runs."
