"""Answers that the SDK of release 0.1 can decode. It refuses a whole answer for one reason that it does not know."""

from collections.abc import Iterable

from rota.api.web.context import RequestContext
from rota.schemas import views


def hide_new_reasons(context: RequestContext, jobs: Iterable[views.Job]) -> None:
    """Give `pruned` as `cancelled` to a client that sends no `User-Agent`, as that SDK does. The message stays."""
    if "user-agent" in context.connection.headers:
        return
    for job in jobs:
        if job.reason == "pruned":
            job.reason = "cancelled"
        for attempt in job.attempts:
            if attempt.reason == "pruned":
                attempt.reason = "cancelled"
