"""Settings of the server roles: one flat namespace, in which each name is a flag, a variable and a key in rota.toml.

`load` reads them, and `join` has what a joining node is given. It may import `fs` and the schemas.
"""

from typing import Any

import msgspec


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The base of every settings class. A check across fields raises ValueError in `__post_init__`."""


def about(description: str, *, secret: bool = False) -> msgspec.Meta:
    """Describe a setting, inside `Annotated`. A secret gets no flag, since other users can see command lines."""
    extra: dict[str, Any] = {"secret": secret}
    return msgspec.Meta(description=description, extra=extra)
