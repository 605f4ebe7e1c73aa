"""The users: they submit and cancel over plain HTTP, retry with the same key, and note what they are told."""

import http.client
import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.faults import file_jobs
from tests.faults.checker import Told

MARKS_VARIABLE = "CHAOS_MARKS"
MAX_UNANSWERED = 24
CANCELLED_SHARE = 0.1
REPEATED_SHARE = 0.3
"""Submissions that go to both gateways at once, as from a client that lost patience."""

# Only the shell's own commands, but for sleep. Each mark is one write to a file that is open for appending.
_SCRIPT = """
me="$ROTA_EXPERIMENT/$ROTA_JOB|$ROTA_ATTEMPT|${RANK:-0}|$ROTA_NODE|$CUDA_VISIBLE_DEVICES"
mark() { echo "$1|$me|${EPOCHREALTIME/,/.}" >> "$CHAOS_MARKS"; }
mark start
{work}
for nap in $NAPS; do sleep $nap; mark alive; done
mark end
"""


class Clients:
    def __init__(self, site, seed, brief=False):
        self.told = []
        self.marks = site.folder / "marks"
        self.marks.touch()
        self.notes = site.folder / "notes"
        self.notes.touch()
        self.uncancelled_jobs = 0
        self.given_up = threading.Event()
        self._site = site
        self._seed = seed
        self._brief = brief
        self._numbers = itertools.count(1)
        self._pool = ThreadPoolExecutor(4 * MAX_UNANSWERED)
        self._room = threading.Semaphore(MAX_UNANSWERED)

    def keep_submitting(self, jobs_per_s, enough):
        """Returns when `enough()` and every request has been answered."""
        while not (enough() or self.given_up.is_set()):
            if self._room.acquire(timeout=1):
                told, done = self.submit()
                done.add_done_callback(lambda _: self._room.release())
                time.sleep(told.jobs / jobs_per_s)
        self._pool.shutdown()

    def submit(self, jobs=None, cancel_after_s=None):
        number = next(self._numbers)
        dice = random.Random(f"{self._seed}/{number}")
        if jobs is None and cancel_after_s is None and dice.random() < CANCELLED_SHARE:
            cancel_after_s = dice.uniform(0, 1.5)
        jobs = jobs or (_brief_jobs(dice, cancel_after_s) if self._brief else _jobs(dice))
        shares = {name: min(1, job.get("gpus", 0)) for name, job in jobs.items()}
        told = Told(f"key-{number}", sum(job.get("count", 1) for job in jobs.values()), shares)
        self.uncancelled_jobs += told.jobs if cancel_after_s is None else 0
        self.told.append(told)
        return told, self._pool.submit(self._see_through, told, jobs, dice, cancel_after_s)

    def document(self, name, jobs):
        defaults = {"shell": "bash", "retries": 20, "retry_delay": "1s", "grace": "1s"}
        marking = {MARKS_VARIABLE: str(self.marks), file_jobs.NOTES_VARIABLE: str(self.notes)}
        jobs = {group: defaults | job | {"env": job.get("env", {}) | marking} for group, job in jobs.items()}
        for job in jobs.values():
            job["command"] = _SCRIPT.replace("{work}", job.pop("work", ""))
        return {"name": name, "jobs": jobs}

    def insist(self, path, document, key, gateway=0):
        """POST until a gateway gives a definite answer: its status and its body."""
        for turn in itertools.count(gateway):
            status, body = self.request(turn % 2, "POST", path, document, key)
            if status not in (None, 503, 504) or self.given_up.wait(0.3):
                return status, body
        return None

    def request(self, gateway, method, path, document=None, key=None, timeout_s=30):
        connection = http.client.HTTPConnection(self._site.gateways[gateway].url[7:], timeout=timeout_s)
        headers = {"Authorization": f"Bearer {self._site.token}", "Content-Type": "application/json"}
        try:
            body = None if document is None else json.dumps(document)
            connection.request(method, path, body, headers | ({"Idempotency-Key": key} if key else {}))
            response = connection.getresponse()
            return response.status, json.loads(response.read())
        except (OSError, http.client.HTTPException):
            return None, None
        finally:
            connection.close()

    def _see_through(self, told, jobs, dice, cancel_after_s):
        document, gateway = self.document(told.key, jobs), dice.randrange(2)

        def post(gateway):
            status, body = self.insist("/v1/experiments", document, told.key, gateway)
            if status in (200, 201):
                told.ids.add(body["id"])
            elif status is not None:
                print(f"{told.key} got {status}: {body}", flush=True)

        twin = threading.Thread(target=post, args=(1 - gateway,))
        if dice.random() < REPEATED_SHARE:
            twin.start()
        post(gateway)
        if cancel_after_s is not None and told.ids:
            time.sleep(cancel_after_s)
            # The gateway that answered may not be the one asked now, which may not know the experiment yet.
            while not self.given_up.is_set() and told.cancelled_at is None:
                status, _ = self.insist(
                    f"/v1/experiments/{min(told.ids)}/cancel", {}, f"cancel-{told.key}", gateway
                )
                if status in (200, 409):
                    told.cancelled_at = time.time()
                self.given_up.wait(0.3)
        if twin.is_alive():
            twin.join()


def _brief_jobs(dice, cancel_after_s):
    """Far more than the nodes have room for, so that they wait in line. Work to be cancelled skips the queue."""
    size = {"cpus": 32, "priority": int(cancel_after_s is not None)}
    return {"quick": size | {"count": dice.randint(100, 400)}, "last": size | {"needs": "quick"}}


def _jobs(dice):
    def naps(count, longest_s):
        return {"NAPS": " ".join(f"{dice.uniform(0.05, longest_s):.2f}" for _ in range(count))}

    jobs = {
        "quick": {"count": dice.randint(2, 8)},
        "whole": {"count": dice.randint(1, 3), "gpus": dice.choice((1, 1, 2)), "env": naps(1, 0.8)},
        "shared": {"count": 2, "gpus": 0.5, "env": naps(1, 0.5)},
    }
    if dice.random() < 0.15:
        jobs["gang"] = {"ranks": 2, "placement": "spread", "gpus": 1, "env": naps(1, 1)}
    if dice.random() < 0.3:
        jobs["long"] = {"gpus": dice.choice((0, 1)), "env": naps(dice.randint(4, 20), 2)}
    if dice.random() < 0.01:
        jobs["longer_than_a_lease"] = {"gpus": 1, "env": naps(60, 2)}
    jobs |= file_jobs.some_jobs(dice)
    return jobs | {"last": {"needs": list(jobs)}}
