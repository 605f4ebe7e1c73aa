"""`Client`: one method for each gateway route, returning the structs of `rota.schemas.views`."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from rota.schemas import views
from rota.schemas.base import codec
from rota.schemas.base.ids import EXPERIMENT_OUTCOMES, JobState
from rota.sdk import sockets
from rota.sdk.addresses import (
    Moment,
    RefLike,
    at_query,
    experiment_path,
    name_part,
    ref_path,
    split_ref,
    time_query,
)
from rota.sdk.analytics import AnalyticsMethods
from rota.sdk.doctor import DoctorMethods
from rota.sdk.drafts import load_draft
from rota.sdk.errors import Refused, WaitTimeout
from rota.sdk.interactive import InteractiveMethods
from rota.sdk.login import find_login
from rota.sdk.nodes import NodeMethods
from rota.sdk.notifications import NotificationMethods
from rota.sdk.provenance import ProvenanceMethods
from rota.sdk.schedules import ScheduleMethods
from rota.sdk.storage import StorageMethods
from rota.sdk.submission import Submission
from rota.sdk.topics import TopicMethods
from rota.sdk.transport import PATIENCE_SECONDS, Transport
from rota.sdk.users import UserMethods

if TYPE_CHECKING:
    from rota.specfile.files import Draft

LONG_POLL_SECONDS = 30.0
RESULTS_PAGE = 100_000
"""Rows in a page of results. It is large because the gateway sorts all rows again for each page."""


class Filters(TypedDict, total=False):
    """Keyword arguments that narrow `Client.experiments`, `Client.events` and `Client.usage`."""

    since: Moment
    until: Moment
    user: str | None
    project: str | None
    state: str | None
    node: str | None


class Client(
    InteractiveMethods,
    NodeMethods,
    UserMethods,
    StorageMethods,
    DoctorMethods,
    ScheduleMethods,
    NotificationMethods,
    ProvenanceMethods,
    AnalyticsMethods,
    TopicMethods,
):
    """A client of a Rota cluster. It may be shared between threads, and used as a context manager.

    A `ref` names an experiment (`42`, `"last"`), a grid (`"42/train"`) or a job (`"42/train.3"`,
    `"42/tune.best"`). `at` asks for the state at an earlier time, age (`"1h"`) or journal position.

    Any request raises `Unreachable` if no gateway answers, and `Refused` for a malformed argument or a token
    that is not accepted. Each method lists its other errors, with `Refused.status` in brackets. A method that
    returns an iterator sends its requests, and raises their errors, during iteration.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        authority: str | None = None,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        """Find the cluster from the arguments, then the ROTA_* variables, then the saved login. Sends
        nothing.

        `url` may list several gateways, separated by commas. `authority` is the certificate authority to
        trust, as PEM text or a path. `patience` is the retry timeout in seconds: once any gateway has been
        reached, a failed request is retried for that long under one idempotency key, so it takes effect only
        once.

        Raises `Unreachable` if no cluster is configured, and `Refused` if the URL, token or saved login is
        unusable.
        """
        self.http = Transport(find_login(url, token, authority), patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close idle connections. A later request opens a new one. Raises nothing."""
        self.http.close()

    # Submitting

    def submit(
        self,
        experiment: Mapping[str, object] | str | os.PathLike[str],
        *,
        folder: str | os.PathLike[str] | None = None,
        overrides: Sequence[str] = (),
        key: str | None = None,
    ) -> Submission:
        """Submit an experiment: the path of a file, or a mapping with the same keys.

        The jobs of a mapping run in `folder`, if that is given. `overrides` are `KEY=VALUE` strings, as for
        `rota submit --set`. `key` is an idempotency key: submitting twice with it creates one experiment.

        Raises `Refused` if the experiment is invalid or too large, its code cannot be packed, or the token's
        role or the cluster's policy forbids it.
        """
        return self.submit_draft(load_draft(experiment, folder, overrides), key)

    def submit_draft(self, draft: "Draft", key: str | None = None) -> Submission:
        """Submit an experiment that `rota.specfile.files` has already loaded, uploading its code first.

        Raises `Refused` as `submit` does.
        """
        from rota.sdk.shipping import request_body

        headers = {"Idempotency-Key": name_part(key)} if key else None
        body = request_body(self.http, draft, with_folders_commit=key is None)
        with self.http.open("POST", "/v1/experiments", body, headers) as response:
            submitted = self.http.decode(response, views.Submitted)
        return Submission(self, submitted.id, [*draft.warnings, *submitted.warnings])

    def rerun(self, ref: RefLike) -> Submission:
        """Submit an experiment again as a new one, with its original code.

        Raises `Refused` if `ref` is not a whole experiment or does not exist (404), unless the token is
        the owner's or an admin's (403), and if its code is no longer stored or the policy forbids it.
        """
        submitted = self.http.call("POST", f"/v1/{experiment_path(ref)}/rerun", views.Submitted)
        return Submission(self, submitted.id, submitted.warnings)

    # Reading experiments and jobs

    def experiments(
        self,
        *,
        search: str | None = None,
        at: Moment = None,
        limit: int | None = None,
        **filters: Unpack[Filters],
    ) -> Iterator[views.ExperimentSummary]:
        """Iterate over experiments, newest first.

        `search` is text to find in the id, name, user or project, ignoring case. `since` and `until` apply to
        the submission time. Raises TypeError for an unknown filter, and `Refused` for a malformed time or
        state.
        """
        query = {"search": search, "at": at_query(at), **_filters(filters)}
        return self.http.pages("/v1/experiments", views.ExperimentSummary, limit, **query)

    def show(
        self, ref: RefLike, *, limit: int | None = None, at: Moment = None
    ) -> views.Experiment | views.Job:
        """Return a job, or an experiment with its first `limit` jobs.

        A grid is returned as an experiment that has only the grid's jobs. Raises `Refused` (404) if `ref`
        does not exist.
        """
        found = self.http.call("GET", f"/v1/{ref_path(ref)}", dict, limit=limit, at=at_query(at))
        if "attempts" in found:
            return codec.from_document(found, views.Job)
        return codec.from_document(found, views.Experiment)

    def experiment(self, ref: RefLike, *, limit: int | None = None, at: Moment = None) -> views.Experiment:
        """Return an experiment with its first `limit` jobs.

        Raises `Refused` if `ref` is not a whole experiment, or does not exist (404).
        """
        return self.http.call(
            "GET", f"/v1/{experiment_path(ref)}", views.Experiment, limit=limit, at=at_query(at)
        )

    def job(self, ref: RefLike, *, at: Moment = None) -> views.Job:
        """Return one job with its attempts.

        Raises `Refused` if `ref` names an experiment or a grid, or does not exist (404).
        """
        found = self.show(ref, limit=1, at=at)
        if not isinstance(found, views.Job):
            raise Refused(f"{ref} is not one job; write it like {found.jobs[0].id}.")
        return found

    def jobs(
        self, ref: RefLike, *, state: JobState | None = None, at: Moment = None, limit: int | None = None
    ) -> Iterator[views.Job]:
        """Iterate over the jobs of an experiment or a grid, in the order of the experiment file.

        Raises `Refused` (404) if `ref` does not exist.
        """
        experiment, group = split_ref(ref)
        path = f"/v1/experiments/{experiment}/jobs"
        return self.http.pages(path, views.Job, limit, group=group, state=state, at=at_query(at))

    def all_jobs(
        self,
        *,
        experiments: Sequence[int] = (),
        unfinished: bool = False,
        search: str | None = None,
        at: Moment = None,
        limit: int | None = None,
        **filters: Unpack[Filters],
    ) -> Iterator[views.JobRow]:
        """Iterate over the jobs of all experiments, or of those listed, newest experiment first.

        A grid's jobs that have never run share one row for each state. `since` and `until` keep the jobs that were
        waiting or running at some time between them. Raises TypeError for an unknown filter, and `Refused` for a
        malformed time or more than 500 experiments.
        """
        query = {"unfinished": unfinished, "search": search, "at": at_query(at), **_filters(filters)}
        numbers = ",".join(map(str, experiments)) or None
        return self.http.pages("/v1/jobs", views.JobRow, limit, experiments=numbers, **query)

    def poll(self, ref: RefLike, seconds: float = 0.0) -> views.ExperimentSummary:
        """Return the state and job counts of `ref` as soon as it ends, or after `seconds` (30 at most).

        Raises `Refused` (404) if `ref` does not exist.
        """
        timeout = f"{min(seconds, LONG_POLL_SECONDS):.3f}"
        return self.http.call("GET", f"/v1/{ref_path(ref)}/wait", views.ExperimentSummary, timeout=timeout)

    def wait(self, ref: RefLike, timeout: float | None = None) -> views.ExperimentSummary:
        """Block until `ref` has ended, and return its state and job counts. A failed job is not an error.

        Raises `WaitTimeout` after `timeout` seconds, and `Refused` (404) if `ref` does not exist.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        job = split_ref(ref)[1]
        while True:
            summary = self.poll(ref, max(0.0, deadline - time.monotonic()))
            if summary.state in EXPERIMENT_OUTCOMES:
                return summary
            # Pin the id, since `last` changes with each new submission.
            ref = f"{summary.id}/{job}" if job else summary.id
            if time.monotonic() >= deadline:
                raise WaitTimeout(f"{ref} is still {summary.state}; `rota wait {ref}` waits on.")

    def why(self, ref: RefLike, *, at: Moment = None) -> views.Why:
        """Explain why `ref` is waiting, or else say what it is doing.

        Raises `Refused` (404) if `ref` does not exist.
        """
        return self.http.call("GET", f"/v1/{ref_path(ref)}/why", views.Why, at=at_query(at))

    def results(
        self, ref: RefLike, *, sort: str | None = None, descending: bool = False, limit: int | None = None
    ) -> list[views.Result]:
        """Return each job's parameters and latest metrics.

        `sort` names a metric; jobs that have not reported it come last. Raises `Refused` (404) if `ref` does
        not exist.
        """
        return list(
            self.http.pages(
                f"/v1/{ref_path(ref)}/results", views.Result, limit, RESULTS_PAGE, sort=sort, desc=descending
            )
        )

    def curves(self, ref: RefLike) -> dict[str, list[views.CurvePoint]]:
        """Return one job's metrics over time, by name. Each is thinned to at most 2,000 points.

        Raises `Refused` if `ref` is not a single job, or does not exist (404).
        """
        return self.http.call("GET", f"/v1/{ref_path(ref)}/curves", dict[str, list[views.CurvePoint]])

    def resources(
        self, ref: RefLike, *, since: Moment = None, until: Moment = None
    ) -> Iterator[views.RankPoint]:
        """Iterate over the CPU, memory and GPU readings of each rank of `ref`, oldest first.

        Raises `Refused` (404) if `ref` does not exist.
        """
        path = f"/v1/{ref_path(ref)}/resources"
        return self.http.pages(path, views.RankPoint, since=time_query(since), until=time_query(until))

    def source(self, ref: RefLike) -> str:
        """Return the text of the experiment file as it was submitted.

        Raises `Refused` unless the token is the owner's or an admin's (403), or if the experiment does not
        exist or was not submitted as a file (404).
        """
        return b"".join(self.http.chunks(f"/v1/{experiment_path(ref)}/source")).decode()

    def logs(
        self, ref: RefLike, *, attempt: int | None = None, rank: int | None = None, tail: int | None = None
    ) -> Iterator[bytes]:
        """Iterate over the bytes that one job has written to stdout and stderr so far.

        The default is rank 0 of the last attempt. `tail` keeps only that many last lines. Raises `Refused` if
        `ref` is not a single job, the job, attempt or rank does not exist, or the logs were removed.
        """
        return self.http.chunks(f"/v1/{ref_path(ref)}/logs", attempt=attempt, rank=rank, tail=tail)

    def follow_logs(
        self, ref: RefLike, *, attempt: int | None = None, rank: int | None = None, tail: int | None = None
    ) -> Iterator[sockets.Output]:
        """Stream the output of a job, a grid or an experiment until it ends, resuming after a reconnect.

        Raises `Refused` if `ref` does not exist, or the token is revoked meanwhile.
        """
        query = {"attempt": attempt, "rank": rank, "tail": tail}
        return sockets.follow_output(self.http, f"/v1/ws/{ref_path(ref)}/logs", query)

    def watch(self, ref: RefLike | None = None) -> Iterator[sockets.Message]:
        """Stream a snapshot of an experiment, or without `ref` of the cluster, followed by its changes.

        A reconnect starts with a new snapshot. Raises `Refused` if `ref` is not a whole experiment or does
        not exist, or the token is revoked meanwhile.
        """
        return sockets.messages(
            self.http, "/v1/ws/cluster" if ref is None else f"/v1/ws/{experiment_path(ref)}", dict
        )

    def watch_resources(self, ref: RefLike) -> Iterator[sockets.Message]:
        """Stream resource readings and metrics until `ref` ends. A reconnect sends the earlier ones again.

        Raises `Refused` if `ref` does not exist, or the token is revoked meanwhile.
        """
        return sockets.messages(self.http, f"/v1/ws/{ref_path(ref)}/resources", dict)

    # Changing work

    def cancel(self, ref: RefLike, *, force: bool = False) -> views.Changed:
        """Cancel the jobs of `ref` that have not ended. If all have ended, nothing changes.

        `force` kills running jobs at once, even in their grace period. Raises `Refused` unless the token is
        the owner's or an admin's (403), or if `ref` does not exist (404).
        """
        return self.http.call("POST", f"/v1/{ref_path(ref)}/cancel", views.Changed, force=force)

    def pause(self, ref: RefLike) -> views.Changed:
        """Suspend running jobs, which keep their resources, and keep waiting jobs from starting.

        Raises `Refused` as `cancel` does, and if `ref` has ended (409).
        """
        return self._change(f"{ref_path(ref)}/pause")

    def unpause(self, ref: RefLike) -> views.Changed:
        """Resume paused jobs. With an admin's token, this also releases a held experiment.

        Raises `Refused` as `cancel` does, if `ref` has ended (409), and if it is held and this is not an
        admin releasing the whole experiment (403).
        """
        return self._change(f"{ref_path(ref)}/unpause")

    def requeue(self, ref: RefLike) -> views.Changed:
        """Stop the running jobs of `ref` and queue them again, however they exit. It uses no retry.

        Raises `Refused` as `cancel` does, and if `ref` has ended or is interactive (409).
        """
        return self._change(f"{ref_path(ref)}/requeue")

    def retry(self, ref: RefLike) -> views.Changed:
        """Requeue the jobs that failed, were cancelled, were skipped or lost their outputs, and their
        dependants.

        If there are none, nothing is requeued. Raises `Refused` as `cancel` does.
        """
        return self._change(f"{ref_path(ref)}/retry")

    def set_priority(self, ref: RefLike, priority: int) -> views.Changed:
        """Set the priority of the unfinished jobs of `ref`. A higher priority runs first.

        Raises `Refused` as `cancel` does, if `ref` has ended (409) or is one job of a grid, and if the
        priority is above the policy's limit (403).
        """
        return self._change(f"{ref_path(ref)}/set", {"priority": priority})

    def set_time_limit(
        self, ref: RefLike, seconds: float | None, *, priority: int | None = None
    ) -> views.Changed:
        """Set the time limit of waiting and running jobs; None removes it. `priority` is set atomically with
        it.

        Raises `Refused` as `cancel` does, if `ref` has ended (409), if the limit is above the policy's
        `max_time_limit` (403) or not longer than the job's `warn_before`, and for a priority that
        `set_priority` would refuse.
        """
        return self._change(f"{ref_path(ref)}/set", {"time_limit": seconds, "priority": priority})

    def set_trials(self, ref: RefLike, trials: int) -> views.Changed:
        """Extend a search to this many trials in all, even if it has ended. The jobs that need it run again.

        Raises `Refused` as `cancel` does, if `ref` is not one search, and if it already has more trials.
        """
        return self._change(f"{ref_path(ref)}/set", {"trials": trials})

    def remove(self, ref: RefLike) -> views.Changed:
        """Delete a finished experiment's files and logs. Its history stays.

        Raises `Refused` as `cancel` does, and if `ref` is not a whole experiment or has not ended (409).
        """
        return self.http.call("DELETE", f"/v1/{experiment_path(ref)}", views.Changed)

    # The cluster

    def status(self) -> views.Status:
        """Return the journal position, the leader, the cluster's problems and the token's user and role.

        Raises only the errors that any request can.
        """
        return self.http.call("GET", "/v1/status", views.Status)

    def cluster(self, *, at: Moment = None) -> views.Cluster:
        """Return an overview: the nodes, the queue, and the jobs of unfinished experiments by state.

        Raises `Refused` if `at` is not a valid time or position.
        """
        return self.http.call("GET", "/v1/cluster", views.Cluster, at=at_query(at))

    # History

    def events(
        self,
        ref: RefLike | None = None,
        *,
        start: int | None = None,
        type: str | None = None,
        follow: bool = False,
        limit: int | None = None,
        newest_first: bool = False,
        **filters: Unpack[Filters],
    ) -> Iterator[views.Event]:
        """Iterate over public events from the journal position `start`, or by default from the first.

        With `newest_first`, it goes backwards from `start` or from the latest. With `follow`, it ignores
        `limit` and `newest_first`, and streams new events for ever, without gaps or repeats. Raises TypeError
        for an unknown filter, and `Refused` for a malformed reference, type or time.
        """
        query = {"ref": ref, "type": type, **_filters(filters)}
        if follow:
            return sockets.follow_events(self.http, start or 1, query)
        query |= {"from": start, "order": "desc" if newest_first else None}
        return self.http.pages("/v1/events", views.Event, limit, **query)

    def usage(
        self, by: str | Sequence[str] = "user", *, timezone: str | None = None, **filters: Unpack[Filters]
    ) -> list[views.UsageRow]:
        """Return the CPU and GPU hours allocated and used, and their cost, with one row for each value of `by`.

        `by` is one or more of `user`, `project`, `job`, `node` and `gpu_model`, and at most one of `day`, `week` and
        `month`. Those begin at midnight in `timezone`, which is UTC by default. Raises TypeError for an unknown
        filter, and `Refused` for a malformed time, state, key or time zone, or for over 100,000 rows.
        """
        keys = by if isinstance(by, str) else ",".join(by)
        return list(
            self.http.pages("/v1/usage", views.UsageRow, by=keys, timezone=timezone, **_filters(filters))
        )

    def _change(self, path: str, body: object = None) -> views.Changed:
        return self.http.call("POST", f"/v1/{path}", views.Changed, body)


def _filters(filters: Filters) -> dict[str, Any]:
    if unknown := set(filters) - set(Filters.__annotations__):
        raise TypeError(f"there is no filter {min(unknown)!r}")
    return {**filters, "since": time_query(filters.get("since")), "until": time_query(filters.get("until"))}
