"""The client: a method for each route of the gateway, answering with the structs of `rota.schemas.views`."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack

from rota.schemas import views
from rota.schemas.base import codec
from rota.schemas.base.ids import EXPERIMENT_OUTCOMES, JobState, Role
from rota.sdk import sockets
from rota.sdk.addresses import (
    Moment,
    RefLike,
    at_query,
    checked_name,
    experiment_path,
    name_part,
    ref_path,
    split_ref,
    time_query,
)
from rota.sdk.errors import Refused, WaitTimeout
from rota.sdk.login import find_login
from rota.sdk.submission import Submission
from rota.sdk.transport import PATIENCE_SECONDS, Transport

if TYPE_CHECKING:
    from rota.specfile.files import Draft

LONG_POLL_SECONDS = 30.0
RESULTS_PAGE = 100_000
"""Large, because the gateway sorts anew for each page."""


class Filters(TypedDict, total=False):
    since: Moment
    until: Moment
    user: str | None
    project: str | None
    state: str | None
    node: str | None


class Client:
    """Without arguments it finds the cluster as the commands do. It may be shared between threads.

    `url` may name several gateways, with commas. Once one has answered, a request is tried again for
    `patience` seconds, under one idempotency key, so that it takes effect once.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        authority: str | None = None,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        self.http = Transport(find_login(url, token, authority), patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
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
        """Submit a file, or a mapping with a file's keys, whose jobs run in `folder` if that is given.

        `overrides` are those of `--set`. Submitting twice with one `key` makes one experiment.
        """
        from rota.specfile import Invalid, files

        try:
            if isinstance(experiment, str | os.PathLike):
                draft = files.load_file(Path(experiment), overrides)
            else:
                draft = files.load_mapping(experiment, None if folder is None else Path(folder), overrides)
        except Invalid as error:
            raise Refused(str(error)) from None
        return self.submit_draft(draft, key)

    def submit_draft(self, draft: "Draft", key: str | None = None) -> Submission:
        from rota.sdk.shipping import request_body

        headers = {"Idempotency-Key": name_part(key)} if key else None
        with self.http.open("POST", "/v1/experiments", request_body(self.http, draft), headers) as response:
            submitted = self.http.decode(response, views.Submitted)
        return Submission(self, submitted.id, [*draft.warnings, *submitted.warnings])

    def rerun(self, ref: RefLike) -> Submission:
        submitted = self.http.call("POST", f"/v1/{experiment_path(ref)}/rerun", views.Submitted)
        return Submission(self, submitted.id, submitted.warnings)

    # Looking at work

    def experiments(
        self,
        *,
        search: str | None = None,
        at: Moment = None,
        limit: int | None = None,
        **filters: Unpack[Filters],
    ) -> Iterator[views.ExperimentSummary]:
        """Newest first."""
        query = {"search": search, "at": at_query(at), **_filters(filters)}
        return self.http.pages("/v1/experiments", views.ExperimentSummary, limit, **query)

    def show(
        self, ref: RefLike, *, limit: int | None = None, at: Moment = None
    ) -> views.Experiment | views.Job:
        """A job; or an experiment, or a grid as one, with its first `limit` jobs."""
        found = self.http.call("GET", f"/v1/{ref_path(ref)}", dict, limit=limit, at=at_query(at))
        if "attempts" in found:
            return codec.from_document(found, views.Job)
        return codec.from_document(found, views.Experiment)

    def experiment(self, ref: RefLike, *, limit: int | None = None, at: Moment = None) -> views.Experiment:
        return self.http.call(
            "GET", f"/v1/{experiment_path(ref)}", views.Experiment, limit=limit, at=at_query(at)
        )

    def job(self, ref: RefLike, *, at: Moment = None) -> views.Job:
        found = self.show(ref, limit=1, at=at)
        if not isinstance(found, views.Job):
            raise Refused(f"{ref} is not one job; write it like {found.jobs[0].id}.")
        return found

    def jobs(
        self, ref: RefLike, *, state: JobState | None = None, at: Moment = None, limit: int | None = None
    ) -> Iterator[views.Job]:
        """The jobs of an experiment or a grid, in order."""
        experiment, group = split_ref(ref)
        path = f"/v1/experiments/{experiment}/jobs"
        return self.http.pages(path, views.Job, limit, group=group, state=state, at=at_query(at))

    def poll(self, ref: RefLike, seconds: float = 0.0) -> views.ExperimentSummary:
        """The state and counts of what `ref` names, as soon as it has ended, or after that long."""
        timeout = f"{min(seconds, LONG_POLL_SECONDS):.3f}"
        return self.http.call("GET", f"/v1/{ref_path(ref)}/wait", views.ExperimentSummary, timeout=timeout)

    def wait(self, ref: RefLike, timeout: float | None = None) -> views.ExperimentSummary:
        """Return when what `ref` names has ended, however it did. Raises `WaitTimeout`."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        job = split_ref(ref)[1]
        while True:
            summary = self.poll(ref, max(0.0, deadline - time.monotonic()))
            if summary.state in EXPERIMENT_OUTCOMES:
                return summary
            ref = f"{summary.id}/{job}" if job else summary.id  # `last` must not move on to a later one
            if time.monotonic() >= deadline:
                raise WaitTimeout(f"{ref} is still {summary.state}; `rota wait {ref}` waits on.")

    def why(self, ref: RefLike, *, at: Moment = None) -> views.Why:
        return self.http.call("GET", f"/v1/{ref_path(ref)}/why", views.Why, at=at_query(at))

    def results(
        self, ref: RefLike, *, sort: str | None = None, descending: bool = False, limit: int | None = None
    ) -> list[views.Result]:
        return list(
            self.http.pages(
                f"/v1/{ref_path(ref)}/results", views.Result, limit, RESULTS_PAGE, sort=sort, desc=descending
            )
        )

    def curves(self, ref: RefLike) -> dict[str, list[views.CurvePoint]]:
        """One job's metrics over time."""
        return self.http.call("GET", f"/v1/{ref_path(ref)}/curves", dict[str, list[views.CurvePoint]])

    def resources(
        self, ref: RefLike, *, since: Moment = None, until: Moment = None
    ) -> Iterator[views.RankPoint]:
        path = f"/v1/{ref_path(ref)}/resources"
        return self.http.pages(path, views.RankPoint, since=time_query(since), until=time_query(until))

    def source(self, ref: RefLike) -> str:
        """The file as it was submitted."""
        return b"".join(self.http.chunks(f"/v1/{experiment_path(ref)}/source")).decode()

    def logs(
        self, ref: RefLike, *, attempt: int | None = None, rank: int | None = None, tail: int | None = None
    ) -> Iterator[bytes]:
        """What one job has written so far: of its last attempt and first rank, unless others are named."""
        return self.http.chunks(f"/v1/{ref_path(ref)}/logs", attempt=attempt, rank=rank, tail=tail)

    def follow_logs(
        self, ref: RefLike, *, attempt: int | None = None, rank: int | None = None, tail: int | None = None
    ) -> Iterator[sockets.Output]:
        """The output of a job, a grid or an experiment, until it has ended."""
        query = {"attempt": attempt, "rank": rank, "tail": tail}
        return sockets.follow_output(self.http, f"/v1/ws/{ref_path(ref)}/logs", query)

    def watch(self, ref: RefLike | None = None) -> Iterator[sockets.Message]:
        """A snapshot of an experiment, or of the cluster, and then its changes. A drop brings a new snapshot."""
        return sockets.messages(
            self.http, "/v1/ws/cluster" if ref is None else f"/v1/ws/{experiment_path(ref)}", dict
        )

    def watch_resources(self, ref: RefLike) -> Iterator[sockets.Message]:
        """Readings and metrics until the work has ended. A drop brings the backlog again."""
        return sockets.messages(self.http, f"/v1/ws/{ref_path(ref)}/resources", dict)

    # Changing work

    def cancel(self, ref: RefLike) -> views.Changed:
        return self._change(f"{ref_path(ref)}/cancel")

    def pause(self, ref: RefLike) -> views.Changed:
        return self._change(f"{ref_path(ref)}/pause")

    def unpause(self, ref: RefLike) -> views.Changed:
        return self._change(f"{ref_path(ref)}/unpause")

    def retry(self, ref: RefLike) -> views.Changed:
        return self._change(f"{ref_path(ref)}/retry")

    def set_priority(self, ref: RefLike, priority: int) -> views.Changed:
        return self._change(f"{ref_path(ref)}/set", {"priority": priority})

    def set_time_limit(
        self, ref: RefLike, seconds: float | None, *, priority: int | None = None
    ) -> views.Changed:
        """For waiting and running jobs. None takes the limit away. A priority is set in the same step."""
        return self._change(f"{ref_path(ref)}/set", {"time_limit": seconds, "priority": priority})

    def remove(self, ref: RefLike) -> views.Changed:
        """Delete a finished experiment's files from the nodes. Its history stays."""
        return self.http.call("DELETE", f"/v1/{experiment_path(ref)}", views.Changed)

    # The cluster

    def status(self) -> views.Status:
        return self.http.call("GET", "/v1/status", views.Status)

    def cluster(self, *, at: Moment = None) -> views.Cluster:
        return self.http.call("GET", "/v1/cluster", views.Cluster, at=at_query(at))

    def nodes(self, *, at: Moment = None) -> list[views.Node]:
        return list(self.http.pages("/v1/nodes", views.Node, at=at_query(at)))

    def node(self, name: str, *, at: Moment = None) -> views.Node:
        return self.http.call("GET", f"/v1/nodes/{name_part(name)}", views.Node, at=at_query(at))

    def node_resources(
        self, name: str, *, since: Moment = None, until: Moment = None
    ) -> Iterator[views.NodePoint]:
        path = f"/v1/nodes/{name_part(name)}/resources"
        return self.http.pages(path, views.NodePoint, since=time_query(since), until=time_query(until))

    def drain(self, name: str, reason: str = "", *, evacuate: bool = False) -> views.Changed:
        """With `evacuate`, its files are then copied to the blob store: follow that in `node(name).evacuation`."""
        body = {"reason": reason, "evacuate": True} if evacuate else {"reason": reason}
        return self._change(f"nodes/{name_part(name)}/drain", body)

    def undrain(self, name: str) -> views.Changed:
        return self._change(f"nodes/{name_part(name)}/undrain")

    def keep_nodes(self, count: int) -> views.Changed:
        """Drain all but that many, or take back such drains to reach it."""
        return self._change("scale", {"keep": count})

    def remove_node(self, name: str) -> views.Changed:
        return self.http.call("DELETE", f"/v1/nodes/{name_part(name)}", views.Changed)

    def policies(self) -> views.Policies:
        return self.http.call("GET", "/v1/policy", views.Policies)

    def set_policy(
        self,
        changes: Mapping[str, str | float | None],
        *,
        user: str | None = None,
        project: str | None = None,
    ) -> views.Changed:
        """For a user, a project, or else the cluster. None removes a key."""
        texts = {key: None if value is None else str(value) for key, value in changes.items()}
        scope = {"user": user and checked_name(user), "project": project and checked_name(project)}
        return self._change("policy", {**scope, "set": texts})

    def tokens(self) -> list[views.TokenInfo]:
        return list(self.http.pages("/v1/tokens", views.TokenInfo))

    def create_token(self, user: str, role: Role = "member", projects: Sequence[str] = ()) -> views.NewToken:
        body = {"user": checked_name(user), "role": role, "projects": list(map(checked_name, projects))}
        return self.http.call("POST", "/v1/tokens", views.NewToken, body)

    def revoke_token(self, id: str) -> views.Changed:
        return self.http.call("DELETE", f"/v1/tokens/{name_part(id)}", views.Changed)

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
        """From the position `start`, or else the first. With `follow` it goes on for ever, without a gap."""
        query = {"ref": ref, "type": type, **_filters(filters)}
        if follow:
            return sockets.follow_events(self.http, start or 1, query)
        query |= {"from": start, "order": "desc" if newest_first else None}
        return self.http.pages("/v1/events", views.Event, limit, **query)

    def usage(
        self, by: Literal["user", "project"] = "user", **filters: Unpack[Filters]
    ) -> list[views.UsageRow]:
        return list(self.http.pages("/v1/usage", views.UsageRow, by=by, **_filters(filters)))

    def audit(self) -> views.Audit:
        return self.http.call("GET", "/v1/audit", views.Audit)

    def _change(self, path: str, body: object = None) -> views.Changed:
        return self.http.call("POST", f"/v1/{path}", views.Changed, body)


def _filters(filters: Filters) -> dict[str, Any]:
    if unknown := set(filters) - set(Filters.__annotations__):
        raise TypeError(f"there is no filter {min(unknown)!r}")
    return {**filters, "since": time_query(filters.get("since")), "until": time_query(filters.get("until"))}
