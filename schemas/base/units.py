"""Counts, sizes, durations and times, as people type and read them.

Each parser raises ValueError with a phrase that shows the right forms; the caller says where the text came from.
"""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal

from rota.schemas.base.bounds import MAX_SECONDS

NAMED_IN_A_LIST = 3
MAX_BYTES = 2**53

_NUMBER = r"(?:[0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})"
_SIZE_LETTERS = "KMGTP"
_SECONDS_IN = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


def quote(text: str) -> str:
    """A user's text, quoted, escaped and shortened for use in a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def parse_size(text: str) -> int:
    """Bytes, from `512M`, `8G`, `8GB` or `8GiB`. Every unit is a power of 1024."""
    match = re.fullmatch(rf"({_NUMBER}) ?(?:([KMGTP])I?B?|B)", text.strip().upper())
    if not match:
        cause = "has no unit" if re.fullmatch(_NUMBER, text.strip()) else "is not a size"
        raise ValueError(f"{quote(text)} {cause}; write it like 512M, 8G or 8GiB")
    size = int(Decimal(match[1]) * 1024 ** (_SIZE_LETTERS.index(match[2]) + 1 if match[2] else 0))
    if size > MAX_BYTES:
        raise ValueError(f"{quote(text)} is too large; the limit is 8P")
    return size


def parse_duration(text: str, *, bare_seconds: bool = False) -> float:
    """Seconds, from `90s`, `15m`, `1h30m`, `2d` or `1:30:00`.

    `90` and `1:30` are refused, because other schedulers read them as minutes, and people as seconds.
    """
    typed = text.strip()
    part = rf"({_NUMBER}) ?(ms|[wdhms]) ?"
    if clock := re.fullmatch(r"([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])", typed):
        seconds = 3600.0 * int(clock[1]) + 60 * int(clock[2]) + int(clock[3])
    elif re.fullmatch(f"(?:{part}){{1,6}}", typed.lower()):
        seconds = sum(float(number) * _SECONDS_IN[unit] for number, unit in re.findall(part, typed.lower()))
    elif re.fullmatch(_NUMBER, typed) and (bare_seconds or float(typed) == 0):
        seconds = float(typed)
    else:
        cause = "is not a duration"
        if re.fullmatch(_NUMBER, typed):
            cause = "has no unit"
        elif re.fullmatch(r"[0-9]+:[0-9]+", typed):
            cause = "could be hours or minutes"
        raise ValueError(f"{quote(text)} {cause}; write it like 90s, 15m, 1h30m, 2d or 1:30:00")
    if seconds > MAX_SECONDS:
        raise ValueError(f"{quote(text)} is too long; the limit is ten years")
    return seconds


def parse_time(text: str, now: float) -> float:
    """Unix time, from RFC 3339 or an age such as `1h`. A time with no zone is in this machine's."""
    typed = text.strip()
    try:
        if typed == "now":
            return now
        if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", typed):
            return datetime.fromisoformat(typed.upper()).timestamp()
        if re.fullmatch(r"[0-9]{1,2}:[0-9]{2}(:[0-9]{2})?", typed):
            return _last_time_of_day(typed, now)
        return now - parse_duration(typed.removesuffix("ago"))
    except (ValueError, OverflowError, OSError):
        raise ValueError(
            f"{quote(text)} is not a time; write it like 2030-01-31T14:00:00Z or 14:00, or as an age like 1h"
        ) from None


def parse_future_time(text: str, now: float) -> float:
    """Unix time, from RFC 3339, a delay such as `+2h`, or the next `22:00` in this machine's zone."""
    typed = text.strip()
    try:
        if typed.startswith("+"):
            return now + parse_duration(typed[1:])
        if typed == "now" or re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", typed):
            return parse_time(typed, now)
        hour, minute, second = [*map(int, typed.split(":", 2)), 0][:3]
        today = datetime.fromtimestamp(now).replace(hour=hour, minute=minute, second=second, microsecond=0)
        if ":" in typed:
            return (today if today.timestamp() > now else today + timedelta(days=1)).timestamp()
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{quote(text)} is not a time; write it like 22:00, +2h or 2030-01-31T22:00")


def _last_time_of_day(clock: str, now: float) -> float:
    hour, minute, second = [*map(int, clock.split(":")), 0][:3]
    today = datetime.fromtimestamp(now).replace(hour=hour, minute=minute, second=second, microsecond=0)
    return today.timestamp() - (86_400 if today.timestamp() > now else 0)


def plural(count: float, noun: str) -> str:
    """A count with its noun, such as `1 job`, `1,200 jobs` or `0.25 GPUs`."""
    return f"{count:,.3f}".rstrip("0").rstrip(".") + f" {noun}{'' if count == 1 else 's'}"


def format_size(size: float) -> str:
    """A size rounded for display, such as `512M` or `1.5G`."""
    unit = "B"
    for letter in _SIZE_LETTERS:
        if abs(size) < 1023.5:
            break
        size, unit = size / 1024, letter
    return f"{size:.{1 if abs(size) < 100 else 0}f}".removesuffix(".0") + unit


def format_duration(seconds: float) -> str:
    """A duration rounded to its two largest units, such as `0.4s`, `45s`, `1h30m` or `2d`."""
    seconds = max(0.0, seconds)
    if 0.0005 < seconds < 0.1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 10:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    whole = round(seconds)
    for large, small in ("dh", "hm", "ms"):
        count, rest = divmod(whole, int(_SECONDS_IN[large]))
        if count:
            extra = rest // int(_SECONDS_IN[small])
            return f"{count}{large}{extra}{small}" if extra else f"{count}{large}"
    return f"{whole}s"


def format_time(seconds: float) -> str:
    """A time in this machine's zone, to the second."""
    return datetime.fromtimestamp(seconds).strftime("%Y-%m-%d %H:%M:%S")


def listed(names: Iterable[str]) -> str:
    *first, last = names
    if len(first) > NAMED_IN_A_LIST:
        return f"{', '.join(first[:NAMED_IN_A_LIST])} and {len(first) + 1 - NAMED_IN_A_LIST:,} more"
    return f"{', '.join(first)} and {last}" if first else last
