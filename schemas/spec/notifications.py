"""Who is told of what. A channel appears only by its name; its URL stays in the gateways' settings."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from rota.schemas.base.bounds import Name

WorkEvent = Literal["end", "success", "failure", "start", "idle", "deadline"]
ClusterEvent = Literal["node_lost", "gpu_unhealthy", "node_broken", "disk_full", "problem", "seal"]

WORK_EVENTS: tuple[WorkEvent, ...] = get_args(WorkEvent)
CLUSTER_EVENTS: tuple[ClusterEvent, ...] = get_args(ClusterEvent)

MAX_CHANNELS_AN_EXPERIMENT = 8
NO_CHANNEL = ("none", "false", "no", "off")
DEFAULT_CHANNEL = ("default", "true", "yes", "on")
"""These words, and those of `NO_CHANNEL`, have a meaning of their own under `notify`, so no channel is named so."""


class Notify(Struct, frozen=True, omit_defaults=True):
    """A channel, and the events of an experiment that it is told of."""

    channel: Name | None = None
    """None stands for the channel of the owner's default."""
    on: Annotated[tuple[WorkEvent, ...], Meta(min_length=1, max_length=len(WORK_EVENTS))] = ("end",)


NotifyList = Annotated[list[Notify], Meta(max_length=MAX_CHANNELS_AN_EXPERIMENT)]
