"""Simulated users: they submit and cancel over plain HTTP, retry with the same key, and record the answers."""

import http.client
import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.faults import file_jobs
from tests.faults.checker import Submission
from tests.support.docker import IMAGE

MARKS_VARIABLE = "CHAOS_MARKS"
MAX_UNANSWERED = 24
CANCELLED_SHARE = 0.1
CHAIN_SHARE = 0.5
CONTAINER_SHARE = 0.04
REPEATED_SHARE = 0.3
"""The share of submissions that are sent to both gateways at once, as by a client that timed out and retried."""

# Every job's script. It uses only shell builtins and sleep. Each event is one append, so lines never interleave.
_SCRIPT = """
me="$ROTA_EXPERIMENT/$ROTA_JOB|$ROTA_ATTEMPT|${RANK:-0}|$ROTA_NODE|$CUDA_VISIBLE_DEVICES"
mark() { echo "$1|$me|${EPOCHREALTIME/,/.}" >> "$CHAOS_MARKS"; }
mark start
{work}
for nap in $NAPS; do sleep $nap; mark alive; done
mark end
"""


class Clients:
    """Submits a seeded random workload, and keeps what was acknowledged for the checker."""

    def __init__(self, cluster, seed, brief=False):
        self.submissions = []
        self.records = cluster.folder / "records"
        self.records.mkdir()
        self.run_events = self.records / "marks"
        self.run_events.touch()
        self.run_events.chmod(0o666)  # containers run as another user
        self.file_events = self.records / "notes"
        self.file_events.touch()
        self.uncancelled_jobs = 0
        self.given_up = threading.Event()
        self._cluster = cluster
        self._seed = seed
        self._brief = brief
        self._numbers = itertools.count(1)
        self._pool = ThreadPoolExecutor(4 * MAX_UNANSWERED)
        self._request_slots = threading.Semaphore(MAX_UNANSWERED)

    def keep_submitting(self, jobs_per_s, enough):
        """Submit at this rate until `enough()` is true, and then wait for every request to be answered."""
        while not (enough() or self.given_up.is_set()):
            if self._request_slots.acquire(timeout=1):
                submission, done = self.submit()
                done.add_done_callback(lambda _: self._request_slots.release())
                time.sleep(submission.jobs / jobs_per_s)
        self._pool.shutdown()

    def submit(self, jobs=None, cancel_after_s=None):
        number = next(self._numbers)
        rng = random.Random(f"{self._seed}/{number}")
        if jobs is None and cancel_after_s is None and rng.random() < CANCELLED_SHARE:
            cancel_after_s = rng.uniform(0, 1.5)
        jobs = jobs or (_brief_jobs(rng, cancel_after_s) if self._brief else self._mixed_jobs(rng))
        shares = {name: min(1, job.get("gpus", 0)) for name, job in jobs.items()}
        submission = Submission(
            f"key-{number}", sum(job.get("count", job.get("trials", 1)) for job in jobs.values()), shares
        )
        self.uncancelled_jobs += submission.jobs if cancel_after_s is None else 0
        self.submissions.append(submission)
        return submission, self._pool.submit(self._submit_and_cancel, submission, jobs, rng, cancel_after_s)

    def _mixed_jobs(self, rng):
        jobs = _plain_jobs(rng)
        if not self._cluster.release:  # the first release has no transfers and no searches
            jobs |= file_jobs.some_jobs(rng)
        if self._cluster.docker and rng.random() < CONTAINER_SHARE:
            mount, naps = f"{self.records}:{self.records}", {"NAPS": f"{rng.uniform(0, 5):.2f}"}
            jobs["boxed"] = {"image": IMAGE, "shell": "sh", "mounts": [mount], "env": naps}
        return jobs | {"last": {"needs": list(jobs)}}

    def document(self, name, jobs):
        defaults = {"shell": "bash", "retries": 20, "retry_delay": "1s", "grace": "1s"}
        marking = {MARKS_VARIABLE: str(self.run_events), file_jobs.NOTES_VARIABLE: str(self.file_events)}
        jobs = {group: defaults | job | {"env": job.get("env", {}) | marking} for group, job in jobs.items()}
        for job in jobs.values():
            job["command"] = _SCRIPT.replace("{work}", job.pop("work", ""))
        return {"name": name, "jobs": jobs}

    def post_until_answered(self, path, document, key, gateway=0):
        """POST to each gateway in turn until one gives a definite answer, and return its status and body."""
        for turn in itertools.count(gateway):
            status, body = self.request(turn % 2, "POST", path, document, key)
            if status not in (None, 503, 504) or self.given_up.wait(0.3):
                return status, body
        return None

    def request(self, gateway, method, path, document=None, key=None, timeout_s=30):
        headers = {"Authorization": f"Bearer {self._cluster.token}", "Content-Type": "application/json"}
        body = None if document is None else json.dumps(document)
        with self._cluster.gateways[gateway].connection(timeout_s) as connection:
            try:
                connection.request(method, path, body, headers | ({"Idempotency-Key": key} if key else {}))
                response = connection.getresponse()
                return response.status, json.loads(response.read())
            except (OSError, http.client.HTTPException):
                return None, None

    def _submit_and_cancel(self, submission, jobs, rng, cancel_after_s):
        document, gateway = self.document(submission.key, jobs), rng.randrange(2)

        def post(gateway):
            status, body = self.post_until_answered("/v1/experiments", document, submission.key, gateway)
            if status in (200, 201):
                submission.ids.add(body["id"])
            elif status is not None:
                print(f"{submission.key} got {status}: {body}", flush=True)

        twin = threading.Thread(target=post, args=(1 - gateway,))
        if rng.random() < REPEATED_SHARE:
            twin.start()
        post(gateway)
        if cancel_after_s is not None and submission.ids:
            time.sleep(cancel_after_s)
            # The gateway that answered may not be the one asked now, which may not know the experiment yet.
            while not self.given_up.is_set() and submission.cancelled_at is None:
                status, _ = self.post_until_answered(
                    f"/v1/experiments/{min(submission.ids)}/cancel", {}, f"cancel-{submission.key}", gateway
                )
                if status in (200, 409):
                    submission.cancelled_at = time.time()
                self.given_up.wait(0.3)
        if twin.is_alive():
            twin.join()


def _brief_jobs(rng, cancel_after_s):
    """Far more short jobs than fit, or a chain of them, so that they are prefetched.

    Those to be cancelled get priority, to start soon.
    """
    size = {"cpus": 32, "priority": int(cancel_after_s is not None)}
    if rng.random() < CHAIN_SHARE:
        return {f"hop{n}": size | {"needs": [f"hop{n - 1}"] * bool(n)} for n in range(rng.randint(50, 150))}
    return {"quick": size | {"count": rng.randint(100, 400)}, "last": size | {"needs": "quick"}}


def _plain_jobs(rng):
    def naps(count, longest_s):
        return {"NAPS": " ".join(f"{rng.uniform(0.05, longest_s):.2f}" for _ in range(count))}

    jobs = {
        "quick": {"count": rng.randint(2, 8)},
        "whole": {"count": rng.randint(1, 3), "gpus": rng.choice((1, 1, 2)), "env": naps(1, 0.8)},
        "shared": {"count": 2, "gpus": 0.5, "env": naps(1, 0.5)},
    }
    if rng.random() < 0.15:
        jobs["gang"] = {"ranks": 2, "placement": "spread", "gpus": 1, "env": naps(1, 1)}
    if rng.random() < 0.3:
        jobs["long"] = {"gpus": rng.choice((0, 1)), "env": naps(rng.randint(4, 20), 2)}
    if rng.random() < 0.01:
        jobs["longer_than_a_lease"] = {"gpus": 1, "env": naps(60, 2)}
    return jobs
