"""What else goes on during a fault run: terminals inside jobs, and garbage collection."""

import contextlib
import itertools
import threading

from rota.sdk.client import Client
from rota.sdk.errors import Refused, Unreachable
from tests.faults.checker import TERMINAL_LINES, TerminalSession
from tests.support.waiting import until

COLLECT_EVERY_SECONDS = 10
START_TIMEOUT_SECONDS = 240
# Without stderr, where bash would report a `sleep` that is killed with the job.
_COUNT = (
    f"exec 2>/dev/null; for ((n = 1; n <= {TERMINAL_LINES}; n++)); do echo $n; ((n % 20)) || sleep 0.5; done"
)


class Bystanders:
    """Keeps a terminal open in some job, and asks each gateway in turn to collect garbage."""

    def __init__(self, cluster, clients, journal):
        self.terminals = []
        self.collections = 0
        self._cluster, self._clients, self._journal = cluster, clients, journal
        self._over = threading.Event()

    @contextlib.contextmanager
    def running(self):
        threads = [
            threading.Thread(target=each, daemon=True) for each in (self._use_terminals, self._collect)
        ]
        for thread in threads:
            thread.start()
        yield
        self._over.set()
        for thread in threads:
            thread.join()

    def _collect(self):
        for turn in itertools.count():
            if self._over.wait(COLLECT_EVERY_SECONDS):
                return
            status, _ = self._clients.request(turn % 2, "POST", "/v1/storage/gc", {})
            self.collections += status == 200

    def _use_terminals(self):
        cluster = self._cluster
        urls = ",".join(gateway.url for gateway in cluster.gateways)
        with Client(urls, cluster.token, authority=str(cluster.identity.authority)) as client:
            while not self._over.is_set():
                self.terminals.append(self._count_in(client, self._running_job()))

    def _running_job(self):
        since = len(self._journal.facts)
        job = {"priority": 1, "env": {"NAPS": "2 " * 10}}
        submission, done = self._clients.submit(jobs={"shell": job})
        done.result()
        ref = f"{min(submission.ids)}/shell"
        until(
            lambda: self._journal.of("attempt.started", since, job=ref), START_TIMEOUT_SECONDS, interval=0.5
        )
        return ref

    def _count_in(self, client, job):
        output, exit_code, reconnections = bytearray(), None, []
        with (
            contextlib.suppress(Refused, Unreachable),
            client.exec(job, _COUNT, terminal=(24, 80)) as process,
        ):
            process.on_connection = reconnections.append
            for _, data in process.output():
                output += data
            exit_code = process.exit_code
        return TerminalSession(job, bytes(output), exit_code, sum(reconnections))
