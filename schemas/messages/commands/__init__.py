"""Commands: what gateways ask of the scheduler on `rota.commands`. One `CommandDone` fact answers each.

Each module holds the actions of one subject, and ends with their union.
"""

from typing import Annotated

from msgspec import Meta, Struct

from rota.schemas.base.bounds import Amount
from rota.schemas.messages.commands.cluster import *
from rota.schemas.messages.commands.credentials import *
from rota.schemas.messages.commands.notifications import *
from rota.schemas.messages.commands.schedules import *
from rota.schemas.messages.commands.seals import *
from rota.schemas.messages.commands.storage import *
from rota.schemas.messages.commands.work import *
from rota.schemas.spec.policy import Actor

Action = (
    WorkAction
    | ClusterAction
    | CredentialAction
    | StorageAction
    | NotificationAction
    | SealAction
    | ScheduleAction
)


class Command(Struct, tag="command.v1", omit_defaults=True):
    """An action, with who asks for it and what is needed to decide it only once."""

    id: Annotated[str, Meta(min_length=1, max_length=128)]
    """The scheduler decides each id once, however often the command is sent."""
    timeline: str
    seen: Amount
    """The time of the last fact that the gateway had read when it found no outcome for this id.

    The scheduler refuses the command as stale if it has forgotten ids that recent.
    """
    actor: Actor
    action: Action
    fingerprint: Annotated[str, Meta(max_length=64)] = ""
    """A hash of the HTTP request, kept with the outcome, so that a gateway can detect a reused Idempotency-Key."""
