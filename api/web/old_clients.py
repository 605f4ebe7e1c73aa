"""Answers that the SDK of release 0.1 can decode. It refuses a whole answer for one reason that it does not know."""

from collections.abc import Iterable

from rota.api.web.context import RequestContext
from rota.schemas import views

_KNOWN_AS: dict[views.Reason | None, views.Reason] = {"pruned": "cancelled", "idle": "timeout"}


def hide_new_reasons(context: RequestContext, jobs: Iterable[views.Job]) -> None:
    """Give the nearest old reason to a client that sends no `User-Agent`, as that SDK does. The message stays."""
    if "user-agent" in context.connection.headers:
        return
    for job in jobs:
        job.reason = _KNOWN_AS.get(job.reason, job.reason)
        for attempt in job.attempts:
            attempt.reason = _KNOWN_AS.get(attempt.reason, attempt.reason)
