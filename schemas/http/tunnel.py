"""What a client asks for when it opens a tunnel: a WebSocket that a gateway joins to one from the job's node."""

from typing import Annotated

from msgspec import Meta, Struct

from rota.schemas.base.bounds import Count, Name, Positive

MAX_COMMAND_CHARACTERS = 100_000

Size = tuple[Annotated[int, Meta(ge=1, le=65535)], Annotated[int, Meta(ge=1, le=65535)]]
"""A terminal's rows and columns."""


class BaseRequest(Struct, omit_defaults=True, kw_only=True, forbid_unknown_fields=True):
    """The base of a tunnel's first message."""

    rank: Count = 0
    attempt: Positive | None = None
    """Set to resume after a lost connection: the attempt that `Ready` named."""


class ProcessRequest(BaseRequest, kw_only=True):
    """The base of requests for the input and output of a command."""

    client: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    """A random id, which the client repeats when it resumes."""
    size: Size | None = None
    offset: Count = 0
    """When resuming, the offset of the output that the client needs next."""


class Exec(ProcessRequest, tag="exec", kw_only=True):
    """Run a command inside the job. It gets a terminal if `size` is set."""

    command: str | list[str] = []
    """A string for the job's shell, or a list that runs as it is. Empty for the shell itself."""
    env: dict[str, str] = {}


class Attach(ProcessRequest, tag="attach", kw_only=True):
    """Connect to the job's own command, which must have `stdin` or `tty`."""


class Forward(BaseRequest, tag="forward", kw_only=True):
    """Carry TCP connections to one of the job's `ports`. The name may be left out if there is only one."""

    port: Name | None = None


Request = Exec | Attach | Forward


class Ready(Struct, omit_defaults=True):
    """Where a tunnel leads."""

    job: str
    attempt: int
    rank: int
    node: str
    tty: bool = False
    port: str | None = None
