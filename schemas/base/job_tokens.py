"""The secret of a job's token. A node makes it, and only its hash reaches Kafka.

The secret names its rank, so a gateway can tell one that the journal has yet to record from one that is dead.
"""

import base64
import secrets
from typing import NamedTuple

PREFIX = "job."


class TokenHolder(NamedTuple):
    """The rank that a token was made for."""

    job: str
    attempt: int
    rank: int


def new_secret(holder: TokenHolder) -> str:
    name = base64.urlsafe_b64encode(" ".join(map(str, holder)).encode()).decode().rstrip("=")
    return f"{PREFIX}{name}.{secrets.token_hex(24)}"


def holder_of(secret: str) -> TokenHolder | None:
    """The rank that a secret claims to be of, or None if it is no job's."""
    if not secret.startswith(PREFIX):
        return None
    try:
        job, attempt, rank = base64.urlsafe_b64decode(secret.split(".")[1] + "==").decode().split(" ")
        return TokenHolder(job, int(attempt), int(rank))
    except ValueError:
        return None
