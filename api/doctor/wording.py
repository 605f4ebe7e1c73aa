"""Phrases that several checks share."""

from collections.abc import Collection

from rota.schemas.base.units import listed

NO_LEADER_FIX = "Mend the problems first, and try again."


def named(nodes: Collection[str]) -> str:
    """`node a`, or `40 nodes (a, b, c and 37 more)`."""
    names = listed(sorted(nodes))
    return f"node {names}" if len(nodes) == 1 else f"{len(nodes):,} nodes ({names})"
