"""The methods of `Client` that read and administer nodes."""

import time
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from rota.schemas import views
from rota.schemas.base import units
from rota.schemas.http.credentials import CredentialsInfo, JoinTokenInfo
from rota.sdk.addresses import Moment, at_query, checked_name, name_part, time_query
from rota.sdk.errors import Refused
from rota.sdk.transport import Transport


class NodeMethods:
    """A part of `Client`."""

    http: Transport

    def nodes(self, *, at: Moment = None) -> list[views.Node]:
        """Return all nodes, sorted by name, with their latest readings. Raises `Refused` for a bad `at`."""
        return list(self.http.pages("/v1/nodes", views.Node, at=at_query(at)))

    def node(self, name: str, *, at: Moment = None) -> views.Node:
        """Return one node. Raises `Refused` (404) if there is none of that name."""
        return self.http.call("GET", f"/v1/nodes/{name_part(name)}", views.Node, at=at_query(at))

    def node_resources(
        self, name: str, *, since: Moment = None, until: Moment = None
    ) -> Iterator[views.NodePoint]:
        """Iterate over a node's resource readings, oldest first. Raises `Refused` (404) for an unknown node."""
        path = f"/v1/nodes/{name_part(name)}/resources"
        return self.http.pages(path, views.NodePoint, since=time_query(since), until=time_query(until))

    def drain(
        self,
        name: str | None = None,
        reason: str = "",
        *,
        evacuate: bool = False,
        labels: Mapping[str, str] | None = None,
        at: str | datetime | None = None,
        duration: str | float | timedelta | None = None,
        evict: bool = False,
    ) -> views.Changed:
        """Stop placing jobs on a node, or on all that have these `labels`. Those that run there may finish.

        `at`, such as `"22:00"` or `"+2h"`, and `duration`, such as `"4h"`, make it a maintenance window. Before it,
        a node takes only jobs whose time limit ends in time, and afterwards it returns by itself. `evict` requeues
        the jobs that still run at its start.

        `evacuate` also preempts its preemptible jobs, and then copies the files that only it has to the blob
        store; `node(name).evacuation` shows the progress. Raises `Refused` unless the token is an admin's
        (403), if there is no such node (404), or if its agent is too old to evacuate (409).
        """
        nodes = _selection(name, labels)
        if name is not None and at is None and duration is None and not evict:
            body = {"reason": reason, "evacuate": True} if evacuate else {"reason": reason}
            return self._post(f"nodes/{name_part(name)}/drain", body)
        if evacuate:
            raise Refused(
                "An evacuation is for one node, now; give it no labels, start, duration or eviction."
            )
        try:
            window = {"at": _start(at), "duration": _seconds(duration), "evict": evict}
        except ValueError as error:
            raise Refused(f"{error}.") from None
        return self._post("drain", nodes | window | {"reason": reason})

    def undrain(
        self, name: str | None = None, *, labels: Mapping[str, str] | None = None, keep_later: bool = False
    ) -> views.Changed:
        """Let a drained node, or all that have these `labels`, accept jobs again.

        It stops an evacuation, and cancels maintenance windows: with `keep_later`, only those that have started.
        Raises `Refused` unless the token is an admin's (403), or if there is no such node (404).
        """
        nodes = _selection(name, labels)
        if name is not None and not keep_later:
            return self._post(f"nodes/{name_part(name)}/undrain")
        return self._post("undrain", nodes | {"keep_later": keep_later})

    def keep_nodes(self, count: int) -> views.Changed:
        """Scale to `count` nodes: drain the surplus, or undrain nodes that an earlier call drained.

        Raises `Refused` (403) unless the token is an admin's.
        """
        return self._post("scale", {"keep": count})

    def remove_node(self, name: str, *, revoke: bool = False) -> views.Changed:
        """Remove a node that is drained or gone. The returned message warns of outputs that only it had.

        `revoke` shuts a node out at once, in any state: its jobs are requeued, and its credential and the join
        token that it used stop working. Raises `Refused` unless the token is an admin's (403), if there is no
        such node (404), or without `revoke` if it is ready or still draining (409).
        """
        return self.http.call("DELETE", f"/v1/nodes/{name_part(name)}", views.Changed, revoke=revoke)

    def node_credentials(self) -> CredentialsInfo:
        """Return which nodes have a credential of their own, which use the shared one, and which are revoked.

        Raises `Refused` (403) unless the token is an admin's.
        """
        return self.http.call("GET", "/v1/credentials", CredentialsInfo)

    def retire_shared_credential(self) -> views.Changed:
        """Retire the credential that nodes once shared.

        Raises `Refused` unless the token is an admin's (403), or while some nodes still use it (409).
        """
        return self.http.call("DELETE", "/v1/credentials/shared", views.Changed)

    def join_tokens(self) -> list[JoinTokenInfo]:
        """Return the join tokens that have not expired. Raises `Refused` (403) unless the token is an admin's."""
        return self.http.call("GET", "/v1/join-tokens", list[JoinTokenInfo])

    def revoke_join_token(self, id: str) -> views.Changed:
        """Stop a join token from admitting more nodes. Those that joined with it stay.

        Raises `Refused` unless the token is an admin's (403), or if there is no such join token (404).
        """
        return self.http.call("DELETE", f"/v1/join-tokens/{name_part(id)}", views.Changed)

    def _post(self, path: str, body: object = None) -> views.Changed:
        return self.http.call("POST", f"/v1/{path}", views.Changed, body)


def _selection(name: str | None, labels: Mapping[str, str] | None) -> dict[str, object]:
    if (name is None) == (not labels):
        raise Refused("Give either a node's name, or labels such as rack=a.")
    return {"labels": dict(labels or {})} if name is None else {"node": checked_name(name)}


def _start(at: str | datetime | None) -> str | None:
    """A start for a request. A local time is resolved here, and a delay by the cluster's clock."""
    if at is None or isinstance(at, datetime):
        return None if at is None else views.timestamp(at.timestamp())
    seconds = units.parse_future_time(at, time.time())
    return at if at.strip().startswith(("+", "now")) else views.timestamp(seconds)


def _seconds(duration: str | float | timedelta | None) -> float | None:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if isinstance(duration, str):
        return units.parse_duration(duration)
    # JSON would turn NaN and infinity into null, which means a window with no end.
    return None if duration is None else units.parse_duration(f"{duration:f}", bare_seconds=True)
