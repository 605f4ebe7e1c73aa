"""How much of what a finished job requested it used."""

from msgspec import Struct


class ResourceUse(Struct, gc=False):
    """One resource of a job, for each rank. In a gang, `used` is that of the rank that used most."""

    requested: float | None
    """None if the job set no request or limit."""
    used: float | None
    """None if it was not measured."""
    suggested: float | None = None
    """What to request next time. None if the request fits, or if the measurements do not say."""


class Efficiency(Struct, gc=False):
    """A finished job's requests, beside what its last attempt was measured to use."""

    cpus: ResourceUse
    """`used` is the mean number of busy cores."""
    memory: ResourceUse
    """`used` is the peak, in bytes."""
    gpus: ResourceUse
    """`used` is the mean number of busy GPUs: the sum of their utilisations."""
    time: ResourceUse
    """The time limit and the run time, in seconds."""
