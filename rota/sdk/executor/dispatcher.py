"""The threads behind an executor: one follows the cluster's events, and one submits calls and settles futures."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from rota.schemas import views
from rota.schemas.base.ids import JOB_OUTCOMES, Ref
from rota.sdk import sockets
from rota.sdk.client import Client
from rota.sdk.errors import RotaError
from rota.sdk.executor.futures import Chunk, JobFuture, Returned, collect
from rota.sdk.executor.submitting import GROUP, Submitter

log = logging.getLogger("rota")

_EVENT_TYPES = "rota.attempt.started.v1,rota.job.ended.v1,rota.experiment.ended.v1"


class Dispatcher:
    """Does all its work on one thread, in order. So a job's events are never handled before its submission."""

    def __init__(self, client: Client, submitter: Submitter) -> None:
        self._client, self._submitter = client, submitter
        self._steps: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._unsent: SimpleQueue[Chunk] = SimpleQueue()
        self._open: dict[int, dict[int, Chunk]] = {}
        """The jobs whose futures are not settled, by experiment and index."""
        self._warned: set[str] = set()
        self._is_closing = self._has_cancels = False
        self._following: threading.Event | None = None
        """While a thread follows the events, the flag that stops it."""
        self._thread = threading.Thread(target=self._run, name="rota-executor", daemon=True)
        self._thread.start()

    def add_call(self, chunk: Chunk) -> None:
        """Calls that arrive while the last are being submitted go together, as one grid."""
        self._unsent.put(chunk)
        self._steps.put(self._submit_unsent)

    def add_grid(self, chunks: list[Chunk]) -> None:
        self._steps.put(partial(self._submit, chunks))

    def forward_cancels(self) -> None:
        """Cancel the jobs of the futures that have been cancelled."""
        if not self._has_cancels:
            self._has_cancels = True
            self._steps.put(self._cancel_jobs)

    def abandon(self, future: JobFuture[Any] | None = None) -> None:
        """Cancel the whole grid of this future's job, running jobs included; or by default every grid."""
        self._steps.put(partial(self._abandon, future))

    def close(self) -> None:
        """End the threads once every future is settled."""
        self._steps.put(partial(setattr, self, "_is_closing", True))

    def join(self) -> None:
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        while self._open or not self._is_closing or not self._steps.empty():
            self._steps.get()()
        if self._following:
            self._following.set()
        self._client.close()

    def _submit_unsent(self) -> None:
        self._submit([self._unsent.get() for _ in range(self._unsent.qsize())])

    def _submit(self, chunks: list[Chunk]) -> None:
        if not (chunks := [chunk for chunk in chunks if not _report_cancel(chunk)]):
            return
        try:
            self._follow_events()
            submission = self._submitter.submit(self._client, chunks)
        except Exception as error:
            for chunk in chunks:
                _settle(chunk, Returned([], error))
            return
        for warning in set(submission.warnings) - self._warned:
            self._warned.add(warning)
            log.warning("Experiment %s: %s", submission.id, warning)
        # The pickles are dropped, since a large map may run for days.
        self._open[submission.id] = {
            at: each._replace(function=b"", arguments=b"") for at, each in enumerate(chunks)
        }
        for index, chunk in enumerate(chunks):
            chunk.future.job = str(Ref(submission.id, GROUP, index))

    def _follow_events(self) -> None:
        if self._following is not None:
            return
        status, stop = self._client.status(), threading.Event()

        def follow() -> None:
            filters = {"type": _EVENT_TYPES, "user": status.user}
            try:
                for event in sockets.follow_events(self._client.http, status.position + 1, filters, stop):
                    self._steps.put(partial(self._handle, event))
            except Exception as error:
                self._steps.put(partial(self._lose_contact, error))

        self._following = stop
        threading.Thread(target=follow, name="rota-executor-events", daemon=True).start()

    def _lose_contact(self, error: Exception) -> None:
        self._following = None
        for experiment in list(self._open):
            self._fail(experiment, error)

    def _handle(self, event: views.Event) -> None:
        experiment = event.data["experiment"]
        if (jobs := self._open.get(experiment)) is None:
            return
        try:
            if event.type == "rota.attempt.started.v1":
                if chunk := jobs.get(Ref.parse(event.data["job"]).cell or 0):
                    chunk.future.leave_pending()
            elif event.type == "rota.job.ended.v1":
                for first, last in event.data["indices"]:
                    for index in range(first, last + 1):
                        self._finish(experiment, index, event.data["state"])
            else:  # an event lists only so many ranges of jobs, so some may be left at the experiment's end
                for job in self._client.jobs(experiment):
                    if job.state in JOB_OUTCOMES:
                        self._finish(experiment, Ref.parse(job.id).cell or 0, job.state)
        except Exception as error:
            self._fail(experiment, error)

    def _finish(self, experiment: int, index: int, state: str) -> None:
        if chunk := self._open.get(experiment, {}).get(index):
            if state == "cancelled":
                chunk.future.cancel()
            job = str(Ref(experiment, GROUP, index))
            _settle(chunk, Returned([]) if chunk.future.cancelled() else collect(self._client, job, state))
            self._forget(experiment, [index])

    def _fail(self, experiment: int, error: Exception) -> None:
        for chunk in self._open.pop(experiment, {}).values():
            _settle(chunk, Returned([], error))

    def _forget(self, experiment: int, indices: list[int]) -> None:
        for index in indices:
            del self._open[experiment][index]
        if not self._open[experiment]:
            del self._open[experiment]

    def _cancel_jobs(self) -> None:
        self._has_cancels = False
        for experiment, jobs in list(self._open.items()):
            if cancelled := [index for index, chunk in jobs.items() if _report_cancel(chunk)]:
                is_whole = len(cancelled) == len(jobs)
                self._forget(experiment, cancelled)
                self._cancel(
                    [Ref(experiment)] if is_whole else [Ref(experiment, GROUP, at) for at in cancelled]
                )

    def _abandon(self, future: JobFuture[Any] | None) -> None:
        only = future and Ref.parse(future.job or "0").experiment
        self._cancel([Ref(experiment) for experiment in self._open if only in (None, experiment)])

    def _cancel(self, refs: list[Ref]) -> None:
        try:
            for ref in refs:
                self._client.cancel(str(ref))
        except RotaError as error:
            log.warning("%s could not be cancelled: %s", ref, error)


def _report_cancel(chunk: Chunk) -> bool:
    if is_cancelled := chunk.future.cancelled():
        chunk.future.leave_pending()
    return is_cancelled


def _settle(chunk: Chunk, returned: Returned) -> None:
    chunk.future.leave_pending()
    if not chunk.future.cancelled():
        chunk.deliver(chunk.future, returned)
