"""Send what waits for each channel.

Every gateway tries, and the scheduler gives one of them a lease for each message. A notification leaves the state
only with the fact that it was sent, so a gateway that dies in between causes a repeat, and never a loss.
"""

import asyncio
import logging
import time

from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.notifications import log_tail, transport
from rota.api.notifications.channels import UNKNOWN, channels_of
from rota.api.notifications.message import Message
from rota.api.problems import Problem
from rota.projections.live.notifications import Channel, Delivery
from rota.scheduler.commands.notifications import GIVE_UP_SECONDS
from rota.schemas.messages.commands import FinishDelivery, StartDelivery

log = logging.getLogger(__name__)

CHECK_SECONDS = 0.25
REFUSED_SECONDS = 2.0
"""The pause after the scheduler has refused a lease, or has not answered."""
MAX_SENDING = 8
MAX_RETRYING = 2
"""Channels that have failed get places of their own, so that those that hang cannot delay those that work."""
WITHOUT_LOG_AFTER_FAILURES = 6
"""From then on every other try leaves the log out, in case its text is what the service rejects."""


class Deliveries:
    """Runs one task for each channel that has a message due."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._channels = gateway, channels_of(gateway)
        self._busy: set[str] = set()
        self._sending, self._retrying = asyncio.Semaphore(MAX_SENDING), asyncio.Semaphore(MAX_RETRYING)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            with self._gateway.changes.watch(notify.ANY_FACT) as changed:
                while not self._gateway.follower.broken:
                    held = self._gateway.state.notifications.channels
                    for name, channel in held.items():
                        if name not in self._busy and self._is_due(name, channel):
                            self._busy.add(name)
                            tasks.create_task(self._serve(name, channel))
                    if not any(channel.waiting for channel in held.values()):
                        await notify.changed(changed)
                    await asyncio.sleep(CHECK_SECONDS)

    def _is_due(self, name: str, channel: Channel) -> bool:
        now = max(time.time(), self._gateway.state.now)
        if channel.next_user(self._channels.gateway_name, now) is None:
            return False
        # Another gateway may have the channel. If none has sent the message in time, this one fails it, to drop it.
        return name in self._channels.urls or now - (channel.waiting_since or now) >= GIVE_UP_SECONDS

    async def _serve(self, name: str, channel: Channel) -> None:
        try:
            async with self._retrying if channel.failures else self._sending:
                is_done = not self._is_due(name, channel) or await self._deliver(name, channel)
            if not is_done:
                await asyncio.sleep(REFUSED_SECONDS)
        finally:
            self._busy.discard(name)

    async def _deliver(self, name: str, channel: Channel) -> bool:
        """Try the channel's next message. Returns False if the scheduler gave no lease."""
        own = self._channels.gateway_name
        try:
            await self._channels.command(StartDelivery(name, own))
        except Problem:
            return False
        if (delivery := channel.delivery) is None or delivery.gateway != own:
            return False
        if error := await self._send(name, channel, delivery):
            log.warning("A message to the channel %s failed, as %s.", name, error)
        await self._report(FinishDelivery(name, own, delivery.user, delivery.through, error))
        return True

    async def _send(self, name: str, channel: Channel, delivery: Delivery) -> str | None:
        if name not in self._channels.urls:
            return UNKNOWN
        try:
            message = await self._message(channel, delivery)
        except Exception:  # one message that cannot be worded must not stop the gateway
            log.exception("A message to the channel %s could not be written.", name)
            return "its message could not be written, for a reason in the gateway's log"
        return await transport.send(self._channels.urls[name], message) if message else None

    async def _message(self, channel: Channel, delivery: Delivery) -> Message | None:
        outbox, wording = channel.outboxes[delivery.user], self._channels.wording()
        if not (notifications := [each for each in outbox.kept if each.number <= delivery.through]):
            return None  # a late report of another gateway has settled them
        message = wording.message(notifications, delivery.through - outbox.settled)
        failed = wording.failed_log
        if failed is None or failed.record.experiment in self._gateway.recorder.history.removed:
            return message
        if channel.failures < WITHOUT_LOG_AFTER_FAILURES or channel.failures % 2:
            ref = f"{failed.record.experiment}/{failed.job}"
            try:
                message.log = [f"The last lines of {ref}:", *await log_tail.read(self._gateway, *failed)]
            except OSError:  # which TimeoutError is too
                message.lines.append(f"Its log had not reached the gateway; try `rota logs {ref}`.")
        return message

    async def _report(self, outcome: FinishDelivery) -> None:
        """Wait out a failover, since a message whose outcome is not recorded is sent again."""
        while True:
            try:
                return await self._channels.command(outcome)
            except Problem as problem:
                if problem.status < 500:
                    return None
            await asyncio.sleep(REFUSED_SECONDS)
