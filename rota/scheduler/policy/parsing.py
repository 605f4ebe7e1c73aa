"""Parses policy values as typed on the command line, such as `8G` or `1h30m`."""

from collections.abc import Callable

from rota.schemas.base import codec
from rota.schemas.base.units import parse_duration, parse_size, quote
from rota.schemas.spec.policy import Policy

_DURATION = parse_duration, "a duration such as 15m, 1h30m or 2d"
_AMOUNT = float, "a number that is not negative"
_READERS: dict[str, tuple[Callable[[str], float], str]] = {
    "weight": (float, "a number from 0.000001 to 1000000"),
    "max_gpus": _AMOUNT,
    "max_cpus": _AMOUNT,
    "max_priority": (int, "a whole number"),
    "default_time_limit": _DURATION,
    "max_time_limit": _DURATION,
    "default_memory": (parse_size, "a size such as 512M or 8G"),
    "keep": _DURATION,
    "max_uploads": (parse_size, "a size such as 512M or 8G"),
}


def read_value(key: str, text: str | None) -> float | None:
    """Parse the value of a policy key; None unsets it. Raises `ValueError` with a message for the user."""
    if key not in _READERS:
        raise ValueError(f"{quote(key)} is not a policy key; they are {', '.join(_READERS)}.")
    if text is None:
        return None
    read, form = _READERS[key]
    try:
        value = read(text)
        codec.from_document({key: value}, Policy)
    except (ValueError, codec.Malformed):
        raise ValueError(f"{key} cannot be {quote(text)}; give {form}.") from None
    return value
