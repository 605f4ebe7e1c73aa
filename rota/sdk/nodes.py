"""The methods of `Client` that read and administer nodes."""

from collections.abc import Iterator

from rota.schemas import views
from rota.schemas.http.credentials import CredentialsInfo, JoinTokenInfo
from rota.sdk.addresses import Moment, at_query, name_part, time_query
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

    def drain(self, name: str, reason: str = "", *, evacuate: bool = False) -> views.Changed:
        """Stop placing jobs on a node. Those that run there may finish.

        `evacuate` also preempts its preemptible jobs, and then copies the files that only it has to the blob
        store; `node(name).evacuation` shows the progress. Raises `Refused` unless the token is an admin's
        (403), if there is no such node (404), or if its agent is too old to evacuate (409).
        """
        body = {"reason": reason, "evacuate": True} if evacuate else {"reason": reason}
        return self._post(f"nodes/{name_part(name)}/drain", body)

    def undrain(self, name: str) -> views.Changed:
        """Let a drained node accept jobs again, and stop its evacuation if there is one.

        Raises `Refused` unless the token is an admin's (403), or if there is no such node (404).
        """
        return self._post(f"nodes/{name_part(name)}/undrain")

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
