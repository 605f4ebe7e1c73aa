"""Check that the leader and the agents run the gateway's release."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from rota.api.doctor.wording import NO_LEADER_FIX, named
from rota.projections.live.node import Node
from rota.schemas.http.doctor import Finding
from rota.schemas.messages.reports import Tick

MAX_RELEASES_NAMED = 10
_ORDER = "gateways first, then standby processors, then the leader, then agents"


def nodes_by_release(nodes: Mapping[str, Node]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in sorted(nodes):
        found[nodes[name].inventory.version[:40] or "an unknown release"].append(name)
    return found


def findings(own: str, tick: Tick | None, nodes: Mapping[str, Node]) -> Iterator[Finding]:
    """`tick` is the leader's latest, or None without a leader."""
    if tick is None:
        message = "No scheduler leads, so its release is not known."
        yield Finding("versions", "unknown", "leader_version", message, NO_LEADER_FIX)
    elif tick.version != own:
        message = f"The leader runs {tick.version or 'an earlier release'}, and the gateway {own}."
        yield Finding("versions", "warning", "leader_version", message, f"Finish the upgrade: {_ORDER}.")
    releases = nodes_by_release(nodes)
    if others := sorted(releases.keys() - {own}, key=lambda release: -len(releases[release])):
        parts = [f"{release} on {named(releases[release])}" for release in others[:MAX_RELEASES_NAMED]]
        yield Finding(
            "versions",
            "warning",
            "agent_version",
            f"The gateway runs {own}, but agents run {', '.join(parts)}.",
            "Install the servers' release there and restart `rota agent`. Running jobs go on.",
            sorted(name for release in others for name in releases[release]),
        )
    elif tick and tick.version == own:
        yield Finding("versions", "ok", "versions", f"The gateway, the leader and all agents run {own}.")
