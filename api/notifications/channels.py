"""The channels of one gateway: their URLs, their health, and sending to them."""

import asyncio
import secrets
import socket
import time
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from rota.api.gateway import Gateway
from rota.api.health import CHANNEL
from rota.api.notifications import transport
from rota.api.notifications.message import Answer, Request
from rota.api.notifications.wording import Wording
from rota.api.problems import Problem
from rota.config.gateway import GatewaySettings
from rota.projections.live.notifications import Allowance, Channel
from rota.projections.views import optional_timestamp
from rota.schemas.base.units import listed, plural, quote
from rota.schemas.http import notifications as http
from rota.schemas.messages.commands import Action
from rota.schemas.spec.notifications import Notify
from rota.schemas.spec.policy import Actor
from rota.schemas.views import ClusterProblem

ACTOR = Actor("rota", "admin")
"""Who sends a gateway's own commands."""
UNKNOWN = "no gateway that is running has a channel of this name"
UNKNOWN_AFTER_SECONDS = 120.0
"""How long a message for a channel that this gateway lacks is left to another, before that counts as a problem."""
MAX_PROBLEMS_LISTED = 10
RECHECK_SECONDS = 60.0

_of_gateway: "WeakKeyDictionary[Gateway, Channels]" = WeakKeyDictionary()


def channels_of(gateway: Gateway) -> "Channels":
    if gateway not in _of_gateway:
        _of_gateway[gateway] = Channels(gateway)
    return _of_gateway[gateway]


def public_url(settings: GatewaySettings) -> str:
    if settings.public_url:
        return settings.public_url
    host = socket.gethostname() if settings.listen in ("0.0.0.0", "::") else settings.listen
    scheme, host = "https" if settings.tls_certificate else "http", f"[{host}]" if ":" in host else host
    return f"{scheme}://{host}:{settings.port}"


class Channels:
    """What the routes and the background tasks of one gateway share."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.urls = gateway.settings.channel_urls
        self.gateway_name = f"{socket.gethostname()}:{gateway.settings.port}"
        """It stays the same across a restart, so that a gateway need not wait for its own lease to expire."""
        self.tests: dict[tuple[str, str], Allowance] = {}
        """By channel and member, how many test messages are left."""
        self.checked = asyncio.Event()
        self._answers: dict[str, Answer] = {}

    async def check_urls(self) -> None:
        """Ask Apprise which service each URL is for. This sends nothing."""
        while self.urls:
            try:
                answers = await transport.ask(Request(list(self.urls.values())))
            except transport.NoAnswer as error:
                self._answers = dict.fromkeys(self.urls, Answer(error=str(error)))
                self.checked.set()
                await asyncio.sleep(RECHECK_SECONDS)
            else:
                self._answers = dict(zip(self.urls, answers, strict=True))
                break
        self.checked.set()

    def wording(self) -> Wording:
        return Wording(self._gateway.present(), public_url(self._gateway.settings), self.urls.values())

    async def command(self, action: Action) -> None:
        """Send a command in the gateway's own name. Raises Problem."""
        envelope = self._gateway.commands.envelope(secrets.token_hex(12), ACTOR)
        await self._gateway.commands.send_unmetered(envelope, envelope.pack(action))

    def require(self, name: str, status: int = 422) -> None:
        if name in self.urls:
            return
        fix = "an admin names channels in the setting `channel`"
        if self.urls:
            fix = f"choose from {listed(sorted(self.urls))}"
        raise Problem(status, f"There is no channel {quote(name)}; {fix}.")

    def require_chosen(self, chosen: list[Notify] | None, user: str, project: str) -> None:
        """Refuse an experiment's `notify` that would reach nobody."""
        default = self._gateway.state.notifications.default_of(user, project)
        for each in chosen or ():
            if (name := each.channel or (default.channel if default else None)) is None:
                raise Problem(
                    422,
                    "`notify` names no channel, and you have no default; `rota notify default NAME` sets one.",
                )
            self.require(name)

    def views(self) -> list[http.Channel]:
        held = self._gateway.state.notifications
        waited_for = (name for name, channel in held.channels.items() if channel.waiting)
        return [self._view(name) for name in sorted({*self.urls, *held.subscriptions, *waited_for})]

    def _view(self, name: str) -> http.Channel:
        held = self._gateway.state.notifications
        channel = held.channels.get(name) or Channel()
        return http.Channel(
            name=name,
            service=self._answers.get(name, Answer()).service,
            subscribed=list(held.subscriptions.get(name, ())),
            waiting=channel.waiting,
            sent=channel.sent,
            dropped=channel.dropped,
            last_sent_at=optional_timestamp(channel.sent_at),
            error=self._error(name) if name in self.urls else "this gateway has no channel of this name",
            retry_at=optional_timestamp(channel.retry_at if channel.failures and channel.waiting else None),
        )

    def _error(self, name: str) -> str | None:
        channel = self._gateway.state.notifications.channels.get(name)
        if name not in self.urls:
            since = channel.waiting_since if channel else None
            return UNKNOWN if since and time.time() - since > UNKNOWN_AFTER_SECONDS else None
        answer = self._answers.get(name)
        return (answer.error if answer else None) or (channel.error if channel else None) or None

    def failing(self) -> dict[str, ClusterProblem]:
        """A problem for each channel that fails, by its name."""
        held, found = self._gateway.state.notifications, dict[str, ClusterProblem]()
        for name in sorted({*self.urls, *held.channels}):
            if (error := self._error(name)) and len(found) < MAX_PROBLEMS_LISTED:
                channel = held.channels.get(name) or Channel()
                counts = f"{plural(channel.waiting, 'notification')} waiting, {channel.dropped:,} dropped"
                fix = f"check its entry in the setting `channel`, and run `rota notify test {name}`"
                found[name] = ClusterProblem(
                    CHANNEL, f"The channel {name} fails, as {error} ({counts}); {fix}."
                )
        return found

    def problems(self) -> Iterator[ClusterProblem]:
        yield from self.failing().values()
