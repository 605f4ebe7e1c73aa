"""Check that the nodes are in contact, and their GPUs healthy."""

from collections.abc import Iterator, Mapping

from rota.api.doctor.wording import NO_LEADER_FIX, named
from rota.projections.live.node import Node
from rota.schemas.base.units import plural
from rota.schemas.http.doctor import Finding


def findings(nodes: Mapping[str, Node], has_leader: bool) -> Iterator[Finding]:
    away = sorted(name for name, node in nodes.items() if node.contact != "heard")
    faulty = sorted(
        name for name, node in nodes.items() if not all(gpu.healthy for gpu in node.inventory.gpus)
    )
    if not nodes:
        fix = "Run `rota join-token`, and then `rota agent --join TOKEN` on a machine."
        yield Finding("nodes", "warning", "no_nodes", "The cluster has no node, so no job can start.", fix)
    if away:
        yield Finding(
            "nodes",
            "error" if len(away) == len(nodes) else "warning",
            "node_away",
            f"Nothing is heard from {named(away)}, so neither clocks nor disks are checked there.",
            "Start `rota agent` there, or read its log. For a machine that is gone: `rota nodes remove NAME`.",
            away,
        )
    if faulty:
        message = f"An unhealthy GPU takes no jobs on {named(faulty)}."
        yield Finding("nodes", "warning", "gpu_unhealthy", message, "Check `nvidia-smi` there.", faulty)
    if broken := [name for name, node in nodes.items() if node.drain and node.drain.broken]:
        message = f"A failed health check or failed starts have drained {named(broken)}."
        fix = (
            "`rota nodes` has the reason, and `rota agent --check` tests a machine. Then `rota undrain NAME`."
        )
        yield Finding("nodes", "warning", "node_broken", message, fix, broken)
    if nodes and not has_leader:
        message = "No scheduler leads, so it is not known which nodes are still in contact."
        yield Finding("nodes", "unknown", "node_contact", message, NO_LEADER_FIX)
    elif nodes and not (away or faulty or broken):
        yield Finding("nodes", "ok", "nodes", f"{plural(len(nodes), 'node')} in contact.")
