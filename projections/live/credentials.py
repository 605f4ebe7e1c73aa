"""Nodes' credentials and join tokens."""

from msgspec import Struct


class Credentials(Struct):
    """Nodes' credentials and join tokens, as part of the live state."""
