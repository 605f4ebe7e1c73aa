"""Turn notifications into the text of one message."""

import signal
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote

from rota.api.notifications.log_tail import one_line
from rota.api.notifications.message import Message, Severity
from rota.api.queries.view import ClusterView
from rota.config.redaction import Redactor
from rota.projections.history import AttemptRecord
from rota.projections.live.experiment import Experiment, Group
from rota.projections.live.notifications import Notification
from rota.schemas.base.ids import JOB_STATES
from rota.schemas.base.units import format_duration, plural

MAX_LISTED = 20
MAX_FAILED_JOBS_NAMED = 3
MAX_NAME_CHARACTERS = 80
MAX_CAUSE_CHARACTERS = 300
MAX_GROUPS_SEARCHED = 100
"""Besides the failed ones, the groups whose `env` values are left out of a message."""

_SEVERITIES: dict[str, Severity] = {
    "succeeded": "success",
    "start": "info",
    "cancelled": "info",
    "seal": "info",
    "idle": "warning",
    "deadline": "warning",
}
_WORST_FIRST: tuple[Severity, ...] = ("failure", "warning", "success", "info")
_OF_EXPERIMENT = {"start": "started", "cancelled": "was cancelled", "deadline": "missed its deadline"}
_OF_CLUSTER = {
    "not_run": "Schedule {} did not run",
    "node_lost": "Node {} is lost",
    "outage": "Most nodes are silent",
    "gpu_unhealthy": "Node {} has an unhealthy GPU",
    "node_broken": "Node {} looks broken, and is drained",
    "disk_full": "A disk is full",
    "problem": "The cluster has a problem ({})",
    "seal": "Seal of the journal at fact {}",
}
_REASONS = {
    "timeout": "reached its time limit",
    "oom": "ran out of memory",
    "start_error": "could not start",
    "node_lost": "lost its node",
    "idle": "was stopped for leaving its GPUs idle",
}


class FailedLog(NamedTuple):
    """The log whose end belongs in a message."""

    record: AttemptRecord
    job: str
    rank: int
    redactor: Redactor


class Wording:
    """Words one message. Like its view, it must not be kept across an await."""

    def __init__(self, view: ClusterView, public_url: str, secrets: Iterable[str]) -> None:
        self._view, self._public_url, self._secrets = view, public_url.rstrip("/"), list(secrets)
        self._redactors: dict[int, Redactor] = {}
        self.failed_log: FailedLog | None = None
        """Set by `message`, if it tells of a failed job that ran."""

    def message(self, notifications: list[Notification], count: int) -> Message:
        """`count` is more than their number if some have lost their details."""
        ordered = sorted(notifications, key=lambda each: _WORST_FIRST.index(_severity(each)))
        first = ordered[0]
        lines = [*self._details(first), self._link(first)]
        if count == 1:
            return Message(self._headline(first), lines, _severity(first))
        seals = [each for each in ordered[1:] if each.event == "seal"][-1:]
        others = [*seals, *(each for each in ordered[1:] if each not in seals)][:MAX_LISTED]
        lines += ["", "Also:", *map(self._summary, others)]
        if unlisted := count - 1 - len(others):
            lines.append(f"And {unlisted:,} more.")
        return Message(f"{self._headline(first)}, and {count - 1:,} more", lines, _severity(first))

    def _headline(self, notification: Notification) -> str:
        event = notification.event
        if notification.experiment is None:
            return _OF_CLUSTER[event].format(notification.subject)
        if event == "idle":
            return f"Job {notification.subject} holds idle GPUs"
        experiment = self._view.experiment(notification.experiment)
        name = self._text(experiment, experiment.spec.name, MAX_NAME_CHARACTERS)
        return f"Experiment {experiment.id} ({name}) {_OF_EXPERIMENT.get(event, event)}"

    def _summary(self, notification: Notification) -> str:
        line = f"{_time(notification.due_at or notification.at)}  {self._headline(notification)}"
        has_more = notification.detail and notification.experiment is None
        return f"{line}: {one_line(notification.detail)}" if has_more else line

    def _link(self, notification: Notification) -> str:
        parts: list[object] = []
        if notification.experiment is not None:
            job = notification.subject.partition("/")[2] if notification.event == "idle" else ""
            job = self.failed_log.job if self.failed_log else job
            parts = ["experiments", notification.experiment, *(["jobs", job] if job else [])]
        elif notification.event in ("node_lost", "gpu_unhealthy", "node_broken"):
            parts = ["nodes", notification.subject]
        elif notification.event == "not_run":
            parts = ["schedules"]
        return f"{self._public_url}/#/" + "/".join(quote(str(part), safe="") for part in parts)

    def _details(self, notification: Notification) -> Iterator[str]:
        event, subject, detail = notification.event, notification.subject, one_line(notification.detail)
        when = _time(notification.due_at or notification.at)
        if notification.experiment is not None:
            yield from self._of_experiment(notification, self._view.experiment(notification.experiment))
        elif event == "not_run":
            yield from (f"Due at {when}. {detail}", f"`rota schedule show {subject}` lists its runs.")
        elif event == "node_lost":
            yield f"At {when} it had been silent for so long that any job on it was given up."
        elif event == "outage":
            yield f"At {when}, {detail} had stopped answering. Check the network and Kafka."
            yield "Their jobs are not given up while most nodes are silent. `rota nodes` has the present state."
        elif event == "gpu_unhealthy":
            yield f"Since {when}, no job is placed on {detail}."
        elif event == "node_broken":
            yield f"Since {when} it takes no new work, because {detail}."
        elif event == "seal":
            yield detail
            yield f"Keep this outside the cluster. `rota audit --seal {detail}` checks the history up to it."
        else:
            yield from (detail, f"Seen at {when}. `rota status` says whether it lasts.")

    def _of_experiment(self, notification: Notification, experiment: Experiment) -> Iterator[str]:
        event, spec, when = notification.event, experiment.spec, _time(notification.at)
        by_schedule = f", by the schedule {spec.schedule}" if spec.schedule else ""
        yield f"Submitted by {experiment.user} in the project {spec.project}{by_schedule}."
        if event == "start":
            waited = format_duration(notification.at - experiment.submitted_at)
            yield f"{notification.subject} started on {notification.detail} at {when}, after waiting {waited}."
        elif event == "idle":
            yield f"At {when}: {one_line(notification.detail)}"
        elif event == "deadline":
            yield f"It was due at {_time(experiment.submitted_at + (spec.deadline or 0))}. {_counts(experiment)}"
        elif experiment.ended_at != notification.at:
            yield f"It ended at {when}, and has been retried since. {_counts(experiment)}"
        else:
            ran = f", after {format_duration(notification.at - at)}" if (at := experiment.started_at) else ""
            yield f"It ended at {when}{ran}. {_counts(experiment)}"
            yield from self._failures(experiment) if event == "failed" else ()

    def _failures(self, experiment: Experiment) -> Iterator[str]:
        for group, index in islice(_failed_jobs(experiment), MAX_FAILED_JOBS_NAMED):
            if not (records := self._view.attempts(group, index, index + 1).get(index)):
                yield f"{group.ref(index)} failed without running."
                continue
            record = records[-1]
            ends = [(rank.reason, rank.exit_code) for rank in record.ranks]
            ending = (record.reason, record.exit_code)
            rank = ends.index(ending) if ending in ends else 0
            where = f" on {record.ranks[rank].node}" + (f", as rank {rank}" if len(ends) > 1 else "")
            tries = f", in attempt {record.number}" if record.number > 1 else ""
            why = self._text(experiment, record.message, MAX_CAUSE_CHARACTERS).rstrip(".")
            # The scheduler's own explanation usually names the node and the rank.
            where = "" if f"on {record.ranks[rank].node}".lower() in why.lower() else where
            yield f"{group.ref(index)} {_ending(record)}{where}{tries}" + (f" ({why})." if why else ".")
            if self.failed_log is None:
                job = group.spec.job_name(group.name, index)
                self.failed_log = FailedLog(record, job, rank, self._redactor(experiment))
        if (more := experiment.counts.get("failed", 0) - MAX_FAILED_JOBS_NAMED) > 0:
            yield f"`rota show {experiment.id}` has the other {plural(more, 'failure')}."

    def _text(self, experiment: Experiment, text: str, most: int) -> str:
        """A user's text as one short line, without the experiment's `env` values."""
        line = one_line(self._redactor(experiment).text(text))
        return line if len(line) <= most else line[: most - 1] + "…"

    def _redactor(self, experiment: Experiment) -> Redactor:
        if experiment.id not in self._redactors:
            failed = (group for group, _ in islice(_failed_jobs(experiment), MAX_FAILED_JOBS_NAMED))
            groups = [*failed, *islice(experiment.groups.values(), MAX_GROUPS_SEARCHED)]
            values = {value for group in groups for value in group.spec.launch.env.values()}
            self._redactors[experiment.id] = Redactor([*self._secrets, *values])
        return self._redactors[experiment.id]


def _failed_jobs(experiment: Experiment) -> Iterator[tuple[Group, int]]:
    for group in experiment.groups.values() if experiment.counts.get("failed") else ():
        if "failed" in group.outcomes:
            yield from ((group, index) for index in group.jobs["failed"])


def _severity(notification: Notification) -> Severity:
    return _SEVERITIES.get(notification.event, "failure")


def _counts(experiment: Experiment) -> str:
    counts = Counter(experiment.counts)
    return "Jobs: " + ", ".join(f"{counts[state]:,} {state}" for state in JOB_STATES if counts[state]) + "."


def _ending(record: AttemptRecord) -> str:
    if record.reason == "exit":
        return f"exited with code {record.exit_code}"
    if record.reason == "signal":
        number = (record.exit_code or 0) - 128
        return (
            f"was killed by {signal.Signals(number).name if number in list(signal.Signals) else 'a signal'}"
        )
    return _REASONS.get(record.reason or "", f"ended ({record.reason})")


def _time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
