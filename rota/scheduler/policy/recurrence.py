"""When a schedule is due: cron expressions in a time zone, aliases such as `@daily`, and `@every 10s`."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from rota.schemas.base.units import parse_duration, quote

MAX_CHARACTERS = 500
ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORMS = 'write five fields like "0 2 * * *", or @hourly, @daily, @weekly, @monthly, @yearly or "@every 10m"'
_HOURS_A_DAY = 24


def due_times(when: str, timezone: str, after: float) -> Iterator[float]:
    """The due times that follow `after`, in whole seconds. Raises ValueError, with a message for the user.

    A time of day that daylight saving repeats is due once, and one that it drops is due right after the gap. An
    expression for every hour names no time of day, so it goes on at its usual pace.
    """
    zone, words = _zone(timezone), when.lower().split()
    if words[:1] == ["@every"]:
        return _every(when, "".join(words[1:]), after)
    expression = ALIASES.get(" ".join(words), when)
    if len(when) > MAX_CHARACTERS or len(expression.split()) != 5:
        raise ValueError(f"{quote(when)} is not a schedule: {_FORMS}")
    start = datetime.fromtimestamp(after, zone)
    try:
        on_the_clock = CronSim(expression, start.replace(tzinfo=None))
    except CronSimError as error:
        raise ValueError(f"{quote(when)} has a {str(error).lower()}: {_FORMS}") from None
    if len(on_the_clock.hours) == _HOURS_A_DAY:
        minute, _, *days = expression.split()
        return (each.timestamp() for each in CronSim(" ".join([minute, "*", *days]), start))
    return _first_occurrences(on_the_clock, zone, after)


def next_due(when: str, timezone: str, after: float) -> float:
    if (found := next(due_times(when, timezone, after), None)) is None:
        raise ValueError(f"{quote(when)} is never due; check its day and month")
    return found


def runs_a_second(when: str, timezone: str, after: float) -> float:
    """The schedule's highest rate, judged by its next few due times."""
    gaps = [later - earlier for earlier, later in pairwise(islice(due_times(when, timezone, after), 10))]
    return 1 / min(gaps, default=math.inf)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{quote(name)} is not a time zone; write it like Europe/Berlin or UTC") from None


def _every(when: str, duration: str, after: float) -> Iterator[float]:
    if (seconds := parse_duration(duration)) < 1 or seconds % 1:
        raise ValueError(f"{quote(when)} must be a whole number of seconds, and at least one")
    return (math.floor(after) + seconds * step for step in range(1, 2**31))


def _first_occurrences(clock_times: Iterator[datetime], zone: ZoneInfo, after: float) -> Iterator[float]:
    for clock_time in clock_times:
        local = clock_time.replace(tzinfo=zone, fold=0)
        while local.astimezone(UTC).astimezone(zone) != local:  # a time that daylight saving drops
            local += timedelta(minutes=1)
        if local.timestamp() > after:
            yield (after := local.timestamp())
