"""Slurm's counts, durations, sizes, instants and signals, read and written. A reader's error names the option."""

import math
import os
import re
import signal
import time
from datetime import datetime, timedelta

from rota.slurm.errors import UsageError

MEGABYTE = 1 << 20
_UNITS = "KMGTP"
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}


def invalid(option: str, text: str, examples: str) -> UsageError:
    return UsageError(f"Invalid --{option} specification {text[:100]!r}; write it like {examples}")


def whole(option: str, text: str, least: int = 1) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,9}", text.strip()) or int(text) < least:
        raise invalid(option, text, "4")
    return int(text)


def time_limit(option: str, text: str) -> int | None:
    """Seconds, rounded up to whole minutes, from `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`; or None."""
    if text.strip().upper() in ("INFINITE", "UNLIMITED", "-1"):
        return None
    if not (match := re.fullmatch(r"(?:([0-9]{1,6})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text.strip())):
        raise invalid(option, text, "30 for minutes, 1:30:00 or 2-12:00:00")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = 86_400 * int(match[1] or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return 60 * math.ceil(seconds / 60) or None


def megabytes(option: str, text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,15})(?:([KMGTP])(?:I?B)?)?", text.strip().upper())):
        raise invalid(option, text, "500 for megabytes, or 16G")
    return math.ceil(int(match[1]) * 1024.0 ** (_UNITS.index(match[2] or "M") - 1))


def signal_name(option: str, text: str) -> str:
    """The name without `SIG`, from `USR1`, `SIGUSR1` or `10`."""
    typed = text.strip().upper().removeprefix("SIG")
    for known in signal.Signals:
        if typed in (known.name[3:], str(known.value)):
            return known.name[3:]
    raise invalid(option, text, "USR1 or 10")


def instant(option: str, text: str, now: float, *, is_future: bool) -> float:
    """Unix time. With `is_future`, a time of day that has passed means tomorrow's."""
    typed, today = (
        text.strip().lower(),
        datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0),
    )
    try:
        if match := re.fullmatch(
            r"now(?:([-+][0-9]{1,9})(?:(s|m|h|d|w)(?:econd|inute|our|ay|eek)?s?)?)?", typed
        ):
            return now + int(match[1] or 0) * _SECONDS_IN[match[2] or "s"]
        if typed in ("today", "tomorrow"):
            return (today + timedelta(days=typed == "tomorrow")).timestamp()
        if match := re.fullmatch(r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})(?:[t ](.+))?", typed):
            return (
                datetime(int(match[1]), int(match[2]), int(match[3])) + _time_of_day(match[4] or "0")
            ).timestamp()
        if match := re.fullmatch(r"([0-9]{2})[/.]?([0-9]{2})(?:[/.]?([0-9]{2}))?(?:-(.+))?", typed):
            year = 2000 + int(match[3]) if match[3] else today.year
            return (
                datetime(year, int(match[1]), int(match[2])) + _time_of_day(match[4] or "0:00")
            ).timestamp()
        if typed.isdecimal():  # a bare number could be an hour or a delay
            raise ValueError(typed)
        moment = today + _time_of_day(typed)
        return (moment + timedelta(days=is_future and moment.timestamp() < now)).timestamp()
    except (ValueError, OverflowError):
        raise invalid(option, text, "16:00, now+2hours or 2030-01-31T16:00") from None


def _time_of_day(typed: str) -> timedelta:
    if typed in _NAMED_HOURS:
        return timedelta(hours=_NAMED_HOURS[typed])
    if not (
        match := re.fullmatch(r"([01]?[0-9]|2[0-3])(?::([0-5][0-9]))?(?::([0-5][0-9]))? ?([ap]m)?", typed)
    ):
        raise ValueError(typed)
    hours = int(match[1]) % 12 + 12 * (match[4] == "pm") if match[4] else int(match[1])
    return timedelta(hours=hours, minutes=int(match[2] or 0), seconds=int(match[3] or 0))


def format_clock(seconds: float | None, *, short: bool = False) -> str:
    """`1-02:03:04` or `00:03:04`; with `short`, `3:04`. None is `UNLIMITED`."""
    if seconds is None:
        return "UNLIMITED"
    minutes, second = divmod(int(max(seconds, 0)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days or not short:
        return f"{f'{days}-' if days else ''}{hour:02}:{minute:02}:{second:02}"
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def format_instant(seconds: float | None, unknown: str) -> str:
    if seconds is None:
        return unknown
    chosen = os.environ.get("SLURM_TIME_FORMAT", "")
    return time.strftime(chosen if "%" in chosen else "%Y-%m-%dT%H:%M:%S", time.localtime(seconds))


def format_size(size_bytes: int, unit: str = "") -> str:
    """A size in `unit`, or else in the largest unit that keeps it whole, as in `4G` or `1500M`."""
    if unit:
        return f"{size_bytes / 1024 ** (_UNITS.index(unit) + 1):.2f}".removesuffix(".00") + unit
    amount, power = size_bytes // 1024, 0
    while amount and amount % 1024 == 0 and power + 1 < len(_UNITS):
        amount, power = amount // 1024, power + 1
    return f"{amount}{_UNITS[power]}" if amount else "0"
