"""A Rota schedule that is due every few seconds throughout a fault run."""

import time
from urllib.parse import urlencode

from tests.faults.checker import Recurrence
from tests.support.waiting import until

NAME = "recurring"
EVERY_SECONDS = 3


def add(clients):
    query = urlencode({"name": NAME, "when": f"@every {EVERY_SECONDS}s"})
    document = clients.document(NAME, {"tick": {"priority": 1}})
    status, body = clients.post_until_answered(f"/v1/schedules?{query}", document, NAME)
    assert status == 201, body


def remove(clients, journal, timeout_s):
    """Remove the schedule, once it has had time to catch up with the present. Returns what the checker expects."""
    expected = Recurrence(EVERY_SECONDS, time.time())

    def has_caught_up():
        decided = journal.of("schedule.fired") + journal.of("schedule.skipped")
        return any(fact["due_at"] > expected.until for fact in decided)

    def is_removed():
        clients.request(0, "DELETE", f"/v1/schedules/{NAME}")
        return journal.of("schedule.removed")

    for condition in (has_caught_up, is_removed):
        try:
            until(condition, timeout_s, interval=1)
        except AssertionError:  # the checker reports what is missing
            print(f"The schedule timed out in {condition.__name__}", flush=True)
    return expected
