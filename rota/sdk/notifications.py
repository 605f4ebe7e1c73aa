"""The methods of `Client` that choose and test notification channels."""

from collections.abc import Sequence

from rota.schemas import views
from rota.schemas.http.notifications import Notifications
from rota.sdk.addresses import checked_name, name_part
from rota.sdk.errors import Refused
from rota.sdk.transport import Transport


class NotificationMethods:
    """A part of `Client`. An experiment chooses its own channels with the key `notify`."""

    http: Transport

    def notifications(self) -> Notifications:
        """List the channels with the state of their delivery, and the caller's default.

        Raises `Refused` if the token is not valid.
        """
        return self.http.call("GET", "/v1/notifications", Notifications)

    def test_channel(self, channel: str) -> views.Changed:
        """Send a test message. Raises `Refused` if there is no such channel (404), or if it fails (424)."""
        return self.http.call("POST", f"/v1/channels/{name_part(_name(channel))}/test", views.Changed)

    def set_notify_default(self, channel: str | None, on: str | Sequence[str] = "end") -> views.Changed:
        """Choose the channel for the caller's experiments that have no `notify`, or with None, no channel.

        Raises `Refused` for an unknown channel or event.
        """
        if channel is None:
            return self.http.call("DELETE", "/v1/notifications/default", views.Changed)
        body = {"channel": checked_name(_name(channel)), "on": _listed(on)}
        return self.http.call("PUT", "/v1/notifications/default", views.Changed, body)

    def subscribe_channel(self, channel: str, on: str | Sequence[str]) -> views.Changed:
        """Replace the events of the cluster, such as `node_lost`, that a channel is told of. `[]` unsubscribes it.

        Raises `Refused` unless the token is an admin's (403), and for an unknown channel or event.
        """
        path = f"/v1/channels/{name_part(_name(channel))}/subscription"
        return self.http.call("PUT", path, views.Changed, {"on": _listed(on)})


def _name(channel: str) -> str:
    if "://" in channel:  # not quoted in the error, since it may hold a password
        raise Refused(
            "Give a channel's name, and not a URL; `rota notify ls` lists those that an admin has named."
        )
    return channel


def _listed(on: str | Sequence[str]) -> list[str]:
    return [on] if isinstance(on, str) else list(on)
