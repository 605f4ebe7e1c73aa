"""Free ports for ranks."""

import random
import socket
from collections.abc import Container

from rota.agents.errors import StartError

PORTS = range(20_000, 32_768)
"""Below Linux's ephemeral ports, so that no outgoing connection takes a chosen port before the job binds it."""
MAX_TRIES = 1000


def choose(names: list[str], promised: Container[int], ports: range = PORTS) -> dict[str, int]:
    """A port for each name, which nothing has bound and no other rank has been promised."""
    chosen: dict[str, int] = {}
    for port in random.sample(ports, min(len(ports), MAX_TRIES)):
        if port not in promised and _is_free(port):
            chosen[names[len(chosen)]] = port
            if len(chosen) == len(names):
                return chosen
    raise StartError(f"too few ports are free from {ports[0]} to {ports[-1]}")


def _is_free(port: int) -> bool:
    both = socket.has_dualstack_ipv6()
    with socket.socket(socket.AF_INET6 if both else socket.AF_INET) as probe:
        if both:
            probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True
