"""Draining a node that looks broken: its health check fails, or job after job fails to start there."""

from collections.abc import Iterator

from rota.projections.apply.attempts import MAX_FAILED_STARTS
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.schemas.base.units import listed
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact

ACTOR = "rota"
FAILED_EXPERIMENTS = 3
"""A node is drained when jobs of this many experiments have failed to start there, with no start in between."""
_CHECK_FAILS = "its health check fails: "


def follow_check(node: Node, now: float) -> Iterator[Fact]:
    """Drain a node while its health check fails. The caller must then call `finish_drain` if the node is draining."""
    output, is_by_check = (
        node.inventory.failed_check,
        node.drain is not None and node.drain.reason.startswith(_CHECK_FAILS),
    )
    if output and (
        _is_replaceable(node) or (node.drain and is_by_check and node.drain.reason != _CHECK_FAILS + output)
    ):
        yield facts.NodeDraining(now, node.name, ACTOR, _CHECK_FAILS + output, broken=True)
    elif is_by_check and not output:
        yield facts.NodeUndrained(now, node.name, ACTOR)


def follow_failed_starts(state: State, node: Node, message: str, now: float) -> Iterator[Fact]:
    """Drain a node after a run of failed starts.

    Failures beside a passed self-test must be those of several users, unless the cluster has only one. Otherwise one
    user's script that is missing on a node would take that node from everyone.
    """
    run = node.failed_starts
    certain = [each for each in run if each.failed_self_test]
    users = sum(scope.startswith("user:") for scope in state.accounts)
    counted = run if len({each.user for each in run}) >= min(2, users) else certain
    experiments = sorted({each.experiment for each in counted})
    if _is_replaceable(node) and (
        len(experiments) >= FAILED_EXPERIMENTS or len(certain) >= MAX_FAILED_STARTS
    ):
        which = f"experiment{'s' * (len(experiments) > 1)} {listed(map(str, experiments))}"
        reason = f"jobs of {which} failed to start in a row. The last: {message[:300]}".rstrip(".")
        yield facts.NodeDraining(now, node.name, ACTOR, reason, broken=True)


def undrain_refusal(nodes: list[Node]) -> str:
    cause = (
        f"The health check of {listed(node.name for node in nodes)} fails ({nodes[0].inventory.failed_check})"
    )
    return f"{cause}: mend that, or restart the agent without --health-check."


def _is_replaceable(node: Node) -> bool:
    """Whether the node has no drain, or one that would end by itself. An admin's drain is left as it is."""
    return node.drain is None or ((node.drain.maintenance or node.drain.surplus) and node.evacuation is None)
