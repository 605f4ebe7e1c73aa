"""Parses policy values as typed on the command line, such as `8G` or `1h30m`."""

from collections.abc import Callable

from rota.schemas.base import codec
from rota.schemas.base.ids import is_name
from rota.schemas.base.units import parse_duration, parse_size, quote
from rota.schemas.spec.inventory import MAX_RESOURCES, parse_counts
from rota.schemas.spec.policy import EVERYONE, MAX_MEMBERS, Policy

PolicyValue = float | tuple[str, ...] | dict[str, int]


def _members(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(text.replace(",", " ").split()))
    if not all(name == EVERYONE or is_name(name) for name in names):
        raise ValueError(text)
    return names


def _time_limit(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise ValueError(text)
    return seconds


_TIME_LIMIT = _time_limit, "a duration above zero, such as 15m, 1h30m or 2d, or nothing to remove the limit"
_DURATION = parse_duration, "a duration such as 15m, 1h30m or 2d"
_AMOUNT = float, "a number that is not negative"
_READERS: dict[str, tuple[Callable[[str], PolicyValue], str]] = {
    "weight": (float, "a number from 0.000001 to 1000000"),
    "max_gpus": _AMOUNT,
    "max_cpus": _AMOUNT,
    "max_priority": (int, "a whole number"),
    "default_time_limit": _TIME_LIMIT,
    "max_time_limit": _TIME_LIMIT,
    "default_memory": (parse_size, "a size such as 512M or 8G"),
    "keep": _DURATION,
    "max_uploads": (parse_size, "a size such as 512M or 8G"),
    "max_grace": _DURATION,
    "max_queued_jobs": (int, "a whole number that is not negative"),
    "max_command_rate": (float, "commands a second, from 0.001 to 1000000"),
    "idle_gpu_timeout": _TIME_LIMIT,
    "cpu_hour_price": _AMOUNT,
    "gpu_hour_price": _AMOUNT,
    "members": (_members, f"up to {MAX_MEMBERS:,} users' names joined by commas, or * for everyone"),
    "resources": (
        lambda text: parse_counts([text]),
        f"up to {MAX_RESOURCES} names with their amounts, such as matlab=4,ansys=2",
    ),
}


def read_value(key: str, text: str | None) -> PolicyValue | None:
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
