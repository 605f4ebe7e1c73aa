"""Check references, names and times, and encode them for a request's URL. Bad ones raise `Refused`."""

import re
import time
import unicodedata
from datetime import datetime
from urllib.parse import quote

from rota.schemas import views
from rota.schemas.base import units
from rota.schemas.base.codec import NAME_RULE
from rota.schemas.base.ids import is_name
from rota.schemas.base.signals import parse_signal
from rota.sdk.errors import Refused

RefLike = int | str
"""A reference to an experiment, a grid or a job: `42`, `"last"`, `"42/train"` or `"42/train.3"`."""
Moment = str | int | datetime | None
"""A point in time: a date and time, an age such as `"1h"` or, for `at`, a journal position."""


def split_ref(ref: RefLike) -> tuple[str, str | None]:
    """Split a reference into the experiment and the job or grid within it, which may be None."""
    experiment, _, job = unicodedata.normalize("NFC", str(ref)).strip().partition("/")
    if not re.fullmatch("[0-9]{1,15}|last", experiment) or (job and not is_name(job)):
        raise Refused(f"{units.quote(str(ref))} is not a reference; write 42, last, 42/train or 42/train.3.")
    return experiment, job or None


def ref_path(ref: RefLike) -> str:
    experiment, job = split_ref(ref)
    return f"experiments/{experiment}/jobs/{quote(job)}" if job else f"experiments/{experiment}"


def experiment_path(ref: RefLike) -> str:
    experiment, job = split_ref(ref)
    if job:
        raise Refused(f"This is for a whole experiment, not for one job; write {experiment}.")
    return f"experiments/{experiment}"


def checked_name(name: str) -> str:
    if not is_name(name):
        raise Refused(f"{units.quote(name)} is not a name; use {NAME_RULE}.")
    return name


def checked_signal(name: str | int) -> str:
    try:
        return parse_signal(name)
    except ValueError as error:
        raise Refused(f"{error}.") from None


def name_part(name: str) -> str:
    return quote(checked_name(name))


def time_query(moment: Moment) -> str | None:
    """Format a time for a query string, with local times converted to UTC.

    An age such as `1h` is sent unchanged, so that the gateway resolves it against the cluster's clock.
    """
    if moment is None:
        return None
    if isinstance(moment, datetime):
        return views.timestamp(moment.timestamp())
    typed = str(moment).strip()
    try:
        seconds = units.parse_time(typed, time.time())
    except ValueError as error:
        raise Refused(f"{error}.") from None
    if re.fullmatch("([0-9.]+[wdhms])+", typed):
        return typed
    # UTC timestamps are sent as typed: rounding through a float could lose the microsecond that separates two
    # journal records.
    return typed if re.fullmatch(r"[0-9-]{10}T[0-9:.]+Z", typed) else views.timestamp(seconds)


def at_query(at: Moment) -> str | None:
    return str(at) if re.fullmatch("[0-9]{1,18}", str(at)) else time_query(at)
