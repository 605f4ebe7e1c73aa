"""The WebSocket that streams the state of the whole cluster."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from rota.api.gateway import Gateway
from rota.api.ingest.feeds import Feed
from rota.api.ingest.notify import subscribed
from rota.api.queries import cluster, experiments
from rota.api.queries.forecasts import LIST_SECONDS
from rota.api.queries.node_summaries import node_summary
from rota.api.queries.paging import MAX_POSITION, Word
from rota.api.queries.view import ClusterView
from rota.api.stores.history import Filter
from rota.api.web.routing import Routes
from rota.api.web.websocket import Socket
from rota.projections import views as show
from rota.projections.subjects import nodes_of
from rota.schemas import views
from rota.schemas.journal import facts
from rota.schemas.spec.policy import Actor

routes = Routes()

NEWEST_SHOWN = 100
UNFINISHED_SHOWN = 1000
"""A snapshot has at most this many running experiments, and as many queued ones."""
MAX_UNBATCHED_NODES = 100
"""With more nodes than this, `brief` feeds batch new readings until the next tick, instead of sending each."""

_IGNORED_FACTS = (
    facts.NodeReported,
    facts.JobViewed,
    facts.ExperimentArchived,
    facts.TaskStarted,
    facts.TaskEnded,
)


def _text_of(message: object) -> str:
    """Encode structs directly. `codec.encode` first copies them to dicts, which is slow for a thousand nodes."""
    return msgspec.json.encode(message).decode()


class ClusterQuery(Struct, frozen=True):
    """Which nodes to send, and whether in the compact form (`brief`)."""

    nodes: bool = True
    node: Word | None = None
    brief: bool = False

    def wants(self, node: str) -> bool:
        return self.nodes and self.node in (None, node)


@routes.socket("/v1/ws/cluster")
async def follow_cluster(socket: Socket, query: ClusterQuery) -> None:
    """Follow the cluster: `{type: "snapshot", cluster, experiments}`, then a `{type: "change"}` for each change.

    A change has the fields of a cluster, with only the nodes that changed; and `removed_nodes` and `experiments`.
    `nodes=false` leaves the nodes out, and `node` all but one. `brief` keeps only what an overview shows.
    """
    actor = socket.actor
    await socket.follow(("cluster", actor.projects, query), lambda: ClusterFeed(socket.gateway, actor, query))


class ClusterFeed(Feed):
    """The cluster's feed. Only the actor's projects affect it, so actors with the same projects share one."""

    def __init__(self, gateway: Gateway, actor: Actor, query: ClusterQuery) -> None:
        super().__init__()
        self._gateway, self._actor, self._query = gateway, actor, query
        self._nodes: set[str] = set()
        self._experiments: set[int] = set()
        self._has_new_reservations = False
        self._stale = self._stale_nodes(gateway.present())

    @contextmanager
    def listening(self) -> Iterator[None]:
        with (
            subscribed(self._gateway.follower.listeners, self._on_facts),
            subscribed(self._gateway.readings.node_listeners, self._on_reading),
        ):
            yield

    def _on_facts(self, batch: list[facts.Fact]) -> None:
        for fact in batch:
            if type(fact) not in _IGNORED_FACTS:
                self._nodes.update(nodes_of(fact))
                if isinstance(fact, facts.ExperimentFact):
                    self._experiments.add(fact.experiment)
                self._has_new_reservations |= type(fact) is facts.ReservationsChanged
        if self._nodes or self._experiments or self._has_new_reservations:
            self.touched.set()

    def _on_reading(self, node: str) -> None:
        if node in self._gateway.state.nodes and self._query.wants(node):
            self._nodes.add(node)
            if not self._query.brief or len(self._gateway.state.nodes) <= MAX_UNBATCHED_NODES:
                self.touched.set()

    def snapshot(self) -> str:
        view = self._gateway.present()
        shown: dict[int, views.ExperimentSummary] = {}
        for state, limit in (
            (None, NEWEST_SHOWN),
            ("running", UNFINISHED_SHOWN),
            ("queued", UNFINISHED_SHOWN),
        ):
            found = experiments.summaries(
                view, Filter(self._actor.projects, state=state), limit, MAX_POSITION
            )
            shown |= {each.id: each for each in found.items}
        whole, newest_first = (
            self._cluster(view, view.state.nodes),
            sorted(shown.values(), key=lambda each: -each.id),
        )
        return _text_of({"type": "snapshot", "cluster": whole, "experiments": newest_first})

    def change(self) -> str | None:
        view = self._gateway.present()
        stale = self._stale_nodes(view)
        nodes, changed = self._nodes | (stale - self._stale), self._summaries(view)
        # An experiment that the actor may not see still changes the totals of other projects.
        has_changed = bool(nodes or self._experiments or self._has_new_reservations)
        self._nodes, self._experiments, self._stale = set(), set(), stale
        self._has_new_reservations = False
        if not has_changed:
            return None
        present = self._cluster(view, nodes & view.state.nodes.keys())
        removed = sorted(nodes - view.state.nodes.keys())
        return _text_of({"type": "change", **present, "removed_nodes": removed, "experiments": changed})

    def _cluster(self, view: ClusterView, nodes: Iterable[str]) -> dict[str, object]:
        names = sorted(filter(self._query.wants, nodes))
        if not self._query.brief:
            return asdict(cluster.cluster(view, self._actor, names))
        brief = [node_summary(view, self._actor, name) for name in names]
        return asdict(cluster.cluster(view, self._actor, [])) | {"nodes": brief}

    def _summaries(self, view: ClusterView) -> list[views.ExperimentSummary]:
        deadline, removed = time.monotonic() + LIST_SECONDS, view.history.removed
        return [
            show.summary(each, view.forecasts.of(each, view.now, deadline), each.id in removed)
            for each in map(view.experiment, sorted(self._experiments, reverse=True))
            if self._actor.sees(each.spec.project)
        ]

    @staticmethod
    def _stale_nodes(view: ClusterView) -> set[str]:
        """The nodes whose latest reading is too old. No message announces that, so each change checks for it."""
        readings = view.readings.latest.items()
        return {name for name, latest in readings if latest.is_stale(view.now) and name in view.state.nodes}
