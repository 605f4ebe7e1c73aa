"""Find free TCP ports on this machine."""

import errno
import random
import socket
from collections.abc import Collection

from rota.local.errors import LocalError

LOOPBACK = "127.0.0.1"

# Ports are chosen below the kernel's ephemeral range, so that no outgoing connection can take one before it
# is bound, or while its server restarts.
_CHOICES = range(12_000, 20_000)
_MAX_TRIES = 200

_chosen: set[int] = set()


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_free(port: int, host: str = LOOPBACK) -> bool:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return False
        raise LocalError(
            f"Cannot listen on {address(host, port)} ({error.strerror}); "
            "use an address of this machine and a port above 1023."
        ) from None
    return True


def free_port(host: str = LOOPBACK, *, avoiding: Collection[int] = ()) -> int:
    """A port that is free now, and that this process has not been given before."""
    for port in random.SystemRandom().sample(_CHOICES, _MAX_TRIES):
        if port not in _chosen and port not in avoiding and is_free(port, host):
            _chosen.add(port)
            return port
    raise LocalError(f"No port is free between {_CHOICES.start} and {_CHOICES.stop}; stop some servers.")
