"""The parts of the cluster's overview that no list of visible jobs adds up to: other projects, and reservations."""

from collections import Counter

from rota.api.queries.view import ClusterView
from rota.projections import resources
from rota.projections import views as show
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.fit import Device, FreeResources, free_resources_of
from rota.scheduler.planning import backfill
from rota.schemas import views
from rota.schemas.http.overview import OtherProjects, Reserved
from rota.schemas.spec.experiment import WHOLE
from rota.schemas.spec.policy import Actor


class Overview(views.Cluster, kw_only=True):
    """The cluster, with its reservations. `other_projects` is None for a token that sees every project."""

    other_projects: OtherProjects | None
    reserved: list[Reserved]


def other_projects(view: ClusterView, actor: Actor) -> OtherProjects | None:
    if not actor.projects:
        return None
    every, own = (Counter(show.cluster_counts(view.state, projects)) for projects in ((), actor.projects))
    idle = resources.idle_gpus(view.state, view.readings.latest, view.now)
    hidden = {(gpu.node, gpu.index) for gpu in idle if not actor.sees(gpu.project)}
    return OtherProjects(dict(every - own), len(hidden))


def reserved(state: State, actor: Actor) -> list[Reserved]:
    """What each reservation withholds on each node, in the order in which the planner withholds it."""
    found = []
    left: dict[str, FreeResources] = {}
    claimed: dict[str, list[int]] = {}
    for reservation in backfill.active_reservations(state):
        group = reservation.group
        is_seen = actor.sees(state.experiments[group.experiment].spec.project)
        for name in dict.fromkeys(reservation.nodes):
            if (node := state.nodes.get(name)) is None or not node.takes_work:
                continue
            before = left.get(name) or free_resources_of(node)
            after = left[name] = backfill.left_by([reservation], name, before)
            gpus = _indices(node, Counter(before.gpus) - Counter(after.gpus), claimed.setdefault(name, []))
            claimed[name] += gpus
            job = f"{group.experiment}/{group.name}" if is_seen else None
            found.append(Reserved(name, job, (before.cpu_millis - after.cpu_millis) / WHOLE, gpus))
    return found


def _indices(node: Node, withheld: Counter[Device], claimed: list[int]) -> list[int]:
    """The planner withholds GPUs by model and free share, not by index. These are the first that are like them."""
    free, found = node.free_gpu_millis(), []
    for gpu in node.inventory.gpus:
        device = (free.get(gpu.index, 0), gpu.model, gpu.memory_bytes or 0)
        if withheld[device] and gpu.index not in claimed:
            withheld[device] -= 1
            found.append(gpu.index)
    return found
