"""What the scheduler must know of stored files."""

from msgspec import Struct


class Storage(Struct):
    """What the scheduler must know of stored files, as part of the live state."""
