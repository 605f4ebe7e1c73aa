"""When a lease has ended, and how long old versions of synced files stay, given what the nodes are doing."""

from collections.abc import Iterator

from rota.api.stores.leases import ABANDONED_BACKUP_SECONDS, Lease
from rota.projections.live.experiment import Experiment, Group
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.schemas.messages.file_operations import Evacuate, SyncFolders

HOUR = 3600.0
DAY = 24 * HOUR
AWAY_SECONDS = 30 * DAY
"""How long the uploads stay of a node that went away before it could report them."""


def ended_leases(state: State, leases: list[Lease], now: float, older_than_s: float) -> list[Lease]:
    """`state` must have been read after the leases were listed, so that it shows the work that took each.

    A user's leases last while they go on uploading and for an hour after, but a day at most. A node's last only
    while it has work that uploads, since it reports all that it stored before that work ends.
    """
    last_upload: dict[str, float] = {}
    for lease in leases:
        if lease.kind == "user":
            last_upload[lease.holder] = max(lease.taken_at, last_upload.get(lease.holder, 0.0))
    by_node = {name: _node_lease_seconds(state, node) for name, node in state.nodes.items()}
    by_node[""] = max(by_node.values(), default=0.0)

    def has_ended(lease: Lease) -> bool:
        age_s = now - lease.taken_at
        match lease.kind:
            case "user":
                return age_s > older_than_s and (age_s > DAY or now - last_upload[lease.holder] > HOUR)
            case "node":
                return not (seconds := by_node.get(lease.holder, 0.0)) or age_s > seconds
            case "get":
                return age_s > HOUR
            case "request":
                return age_s > DAY
            case "backup":
                return age_s > ABANDONED_BACKUP_SECONDS

    return list(filter(has_ended, leases))


def synced_since(state: State, now: float, older_than_s: float) -> dict[str, float]:
    """By project, the time since which every version of its synced files stays.

    A node that syncs goes on with the list that it read, although another may have replaced that since.
    """
    since = dict.fromkeys(state.manifests, now - older_than_s)
    for node in state.nodes.values():
        syncing = {
            experiment.spec.project for experiment, _ in _work(state, node) if experiment.spec.workspace.sync
        }
        for operation in node.errands.values() if node.contact == "heard" else ():
            if isinstance(operation, SyncFolders | Evacuate):
                syncing.update([operation.project] if isinstance(operation, SyncFolders) else since)
        for project in syncing & since.keys():
            since[project] = min(since[project], now - DAY)
    return since


def _node_lease_seconds(state: State, node: Node) -> float:
    is_uploading = any(
        experiment.spec.workspace.sync or group.spec.launch.persist is not None
        for experiment, group in _work(state, node)
    ) or any(isinstance(operation, SyncFolders | Evacuate) for operation in node.errands.values())
    if node.contact != "heard":
        return AWAY_SECONDS if is_uploading or node.has_unreported else 0.0
    return DAY if is_uploading or node.has_unreported else 0.0


def _work(state: State, node: Node) -> Iterator[tuple[Experiment, Group]]:
    """The running and prefetched jobs of a node."""
    running = [(state.attempts[job].experiment, state.attempts[job].group) for job in node.ranks]
    for number, group in {*running, *((job.experiment, job.group) for job in node.prefetched_jobs())}:
        yield state.experiments[number], state.experiments[number].groups[group]
