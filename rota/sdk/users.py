"""The methods of `Client` that administer users, their tokens and policy."""

from collections.abc import Mapping, Sequence

from rota.schemas import views
from rota.schemas.base.ids import Role
from rota.sdk.addresses import checked_name, name_part
from rota.sdk.transport import Transport


class UserMethods:
    """A part of `Client`."""

    http: Transport

    def policies(self) -> views.Policies:
        """Return the policy keys that are set for the cluster, for users and for projects.

        Raises only the errors that any request can.
        """
        return self.http.call("GET", "/v1/policy", views.Policies)

    def set_policy(
        self,
        changes: Mapping[str, str | float | Sequence[str] | Mapping[str, int] | None],
        *,
        user: str | None = None,
        project: str | None = None,
    ) -> views.Changed:
        """Set policy keys for a user, a project, or by default the cluster. A value of None unsets its key.

        Raises `Refused` unless the token is an admin's (403), for an unknown key or a bad value, and if both
        `user` and `project` are given.
        """
        texts = {key: _as_typed(value) for key, value in changes.items()}
        scope = {"user": user and checked_name(user), "project": project and checked_name(project)}
        return self.http.call("POST", "/v1/policy", views.Changed, {**scope, "set": texts})

    def tokens(self) -> list[views.TokenInfo]:
        """List the tokens that have not been revoked, without their secrets.

        Raises `Refused` (403) unless the token is an admin's for all projects.
        """
        return list(self.http.pages("/v1/tokens", views.TokenInfo))

    def create_token(
        self, user: str, role: Role = "member", projects: Sequence[str] = (), *, lifetime: float | None = None
    ) -> views.NewToken:
        """Create a token, limited to `projects` if any are given. Its secret is returned only this once.

        With `lifetime`, it expires after that many seconds.
        Raises `Refused` unless the token in use is an admin's (403), or for a malformed name or role.
        """
        body = {"user": checked_name(user), "role": role, "projects": list(map(checked_name, projects))}
        expiry = {} if lifetime is None else {"lifetime": lifetime}
        return self.http.call("POST", "/v1/tokens", views.NewToken, {**body, **expiry})

    def revoke_token(self, id: str) -> views.Changed:
        """Revoke a token by its id, and close its open streams.

        Raises `Refused` unless the token in use is an admin's (403), if there is no such id (404), or if it
        is the last admin token (409).
        """
        return self.http.call("DELETE", f"/v1/tokens/{name_part(id)}", views.Changed)

    def users(self) -> list[views.User]:
        """List everyone who has a token or has submitted work, with their activity, jobs and disk.

        Raises `Refused` (403) unless the token is an admin's for all projects.
        """
        return self.http.call("GET", "/v1/users", list[views.User])

    def remove_user(self, name: str) -> views.Changed:
        """Revoke a user's tokens and cancel their work. Their files and history stay.

        Raises `Refused` unless the token in use is an admin's (403), if there is no such user (404), or if
        they have the last admin token (409).
        """
        return self.http.call("DELETE", f"/v1/users/{name_part(name)}", views.Changed)


def _as_typed(value: str | float | Sequence[str] | Mapping[str, int] | None) -> str | None:
    if isinstance(value, Mapping):
        return ",".join(f"{name}={count}" for name, count in value.items())
    if isinstance(value, list | tuple):
        return ",".join(value)
    return None if value is None else str(value)
