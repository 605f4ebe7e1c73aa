"""Compares three records: what clients were told, the journal, and the events that jobs logged themselves.

It shares no code with the scheduler. Each check yields one sentence for each violation. A fact's time is that at
which the broker wrote it, since the processors' clocks may be wrong.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.faults.journal import Journal

TERMINAL_LINES = 400


@dataclass
class Submission:
    """What the clients know of one submission. Its idempotency key is also the experiment's name."""

    key: str
    jobs: int
    gpu_share: dict[str, float]
    """For each group, the share that a job takes of each GPU that it is given."""
    ids: set[int] = field(default_factory=set)
    cancelled_at: float | None = None
    """When a cancel was acknowledged."""


class RunEvent(NamedTuple):
    """A line that a rank logs about itself: `what` is `start`, `alive` or `end`."""

    what: str
    job: str
    attempt: int
    rank: int
    node: str
    gpus: tuple[int, ...]
    time: float

    @classmethod
    def parse(cls, line):
        what, job, attempt, rank, node, gpus, time = line.split("|")
        devices = tuple(int(index) for index in gpus.split(",") if index)
        return cls(what, job, int(attempt), int(rank), node, devices, float(time))


class FileEvent(NamedTuple):
    """A line that an attempt logs about what it did with the files of the job `about`."""

    what: str
    """`wrote` or `read`, with a digest as `value`; `saving`, `saved`, `resumed` or `torn`, with a step;
    `sampled`, with a trial's parameter."""
    about: str
    job: str
    attempt: int
    node: str
    time: float
    value: str

    @classmethod
    def parse(cls, line):
        what, about, job, attempt, node, time, value = line.split("|")
        return cls(what, about, job, int(attempt), node, float(time), value)


class FaultWindow(NamedTuple):
    """A period in which a fault may make a node lose attempts or, with `whole_node`, be declared lost."""

    node: str
    start: float
    end: float
    whole_node: bool = False
    wiped: bool = False
    """Whether the node's outputs were deleted."""


class Recurrence(NamedTuple):
    """The run's one schedule: its interval, and a time up to which all its due times must have been decided."""

    every_s: int
    until: float


class TerminalSession(NamedTuple):
    """What a terminal inside a job showed of a command that counts to `TERMINAL_LINES`."""

    job: str
    output: bytes
    exit_code: int | None
    reconnections: int = 0


@dataclass
class Evidence:
    """Everything that was observed in a fault run, with indexes for the checks."""

    submissions: list[Submission]
    journal: Journal
    run_events: list[RunEvent]
    fault_windows: list[FaultWindow]
    leftovers: list[str]
    """Processes of jobs that were still alive at the end."""
    gateway_states: dict[str, dict[int, str]]
    """What each gateway finally said of each experiment."""
    event_positions: set[int]
    exported_until: int
    file_events: list[FileEvent] = field(default_factory=list)
    stored_checkpoints: dict[str, dict[int, bool]] = field(default_factory=dict)
    """By manifest and step, whether the checkpoint in that stored copy is whole."""
    recurrence: Recurrence | None = None
    terminals: list[TerminalSession] = field(default_factory=list)
    missing_blobs: list[str] = field(default_factory=list)

    def __post_init__(self):
        self.submitted = defaultdict(list)
        self.scheduled = defaultdict(list)
        """The schedule's experiments, by due time."""
        for fact in self.journal.of("experiment.submitted"):
            if "scheduled_at" in fact["spec"]:
                self.scheduled[fact["spec"]["scheduled_at"]].append(fact["experiment"])
            else:
                self.submitted[fact["spec"]["name"]].append(fact["experiment"])
        self.by_id = {
            number: submission for submission in self.submissions for number in self.submitted[submission.key]
        }
        self.ended = {fact["experiment"]: fact for fact in self.journal.of("experiment.ended")}
        self.placed = {(fact["job"], fact["attempt"]): fact for fact in self.journal.of("attempt.placed")}
        late = [fact for fact in self.journal.of("rank.amended") if fact.get("final")]
        self.successes = [fact for fact in self.journal.of("attempt.ended") + late if _is_success(fact)]
        self.successful_attempt = {fact["job"]: fact["attempt"] for fact in self.successes}

    def file_events_of(self, what):
        """The file events of one kind, except those from a node whose files were being wiped at the time."""
        return [
            event
            for event in self.file_events
            if event.what == what and not self.was_wiped(event.node, event.time, event.time)
        ]

    def was_wiped(self, node, start, end):
        return any(
            each.wiped and each.node == node and each.start <= end and start <= each.end
            for each in self.fault_windows
        )

    def failed_by_a_wipe(self):
        """The experiments in which a job could not start, because the only copy of its inputs had been wiped."""
        stored = {(f["job"], f["attempt"]) for f in self.journal.of("outputs.stored", final=True)}

        def is_gone(job, at):
            attempt = job, self.successful_attempt.get(job)
            placed = self.placed.get(attempt)
            return (
                placed is not None
                and attempt not in stored
                and any(
                    self.was_wiped(placement["node"], placed["written"], at) for placement in placed["ranks"]
                )
            )

        excused = {
            (fact["experiment"], self.placed[fact["job"], fact["attempt"]]["group"])
            for fact in self.journal.of("rank.ended")
            if (lost := fact.get("lost_outputs")) and all(is_gone(job, fact["written"]) for job in lost)
        }
        failed = {(f["experiment"], f["group"]) for f in self.journal.of("job.ended", state="failed")}
        return {number for number, _ in excused} - {number for number, _ in failed - excused}

    def share(self, job):
        experiment, _, name = job.partition("/")
        submission = self.by_id.get(int(experiment))
        return submission.gpu_share[name.partition(".")[0]] if submission else 1.0


def submissions_kept(evidence):
    for submission in evidence.submissions:
        if missing := submission.ids - set(evidence.submitted[submission.key]):
            yield f"{submission.key} was acknowledged as {missing}, which the journal does not say"


def one_experiment_for_each_key(evidence):
    for key, numbers in evidence.submitted.items():
        if len(numbers) > 1:
            yield f"{key} became experiments {numbers}"
        if key.startswith("poison") and numbers:
            yield f"{key} was refused, and yet became experiment {numbers}"


def cancels_kept(evidence):
    cancels = {fact["experiment"]: fact for fact in reversed(evidence.journal.of("experiment.cancelled"))}
    for number, submission in evidence.by_id.items():
        over = cancels.get(number) or evidence.ended.get(number)
        if submission.cancelled_at is not None and (
            over is None or over["written"] > submission.cancelled_at
        ):
            yield f"experiment {number} went on after its cancel was acknowledged"
    # A prefetched job was sent to its node when it was prefetched, not when it was promoted.
    sent = [fact for fact in evidence.placed.values() if "behind" not in fact]
    for fact in sent + evidence.journal.of("job.lined_up"):
        if (cancel := cancels.get(fact["experiment"])) and cancel["position"] < fact["position"]:
            yield f"{fact.get('job') or fact['group']} was placed after its cancel"


def attempts_start_once(evidence):
    starts = Counter(event[1:4] for event in evidence.run_events if event.what == "start")
    for (job, attempt, rank), count in starts.items():
        if count > 1:
            yield f"{job} attempt {attempt} rank {rank} started {count} times"
    under_way, seen, succeeded = set(), set(), set()
    for fact in evidence.journal.facts:
        if fact["type"] == "attempt.placed.v1":
            job = fact["job"]
            if job in under_way or (job, fact["attempt"]) in seen or job in succeeded:
                yield f"{job} was placed again at position {fact['position']}"
            under_way.add(job)
            seen.add((job, fact["attempt"]))
        elif fact["type"] == "attempt.ended.v1":
            under_way.discard(fact["job"])
            if _is_success(fact):
                succeeded.add(fact["job"])
        elif fact["type"] == "rank.amended.v1" and fact.get("final") and _is_success(fact):
            succeeded.add(fact["job"])


def only_what_was_placed_ran(evidence):
    for event in evidence.run_events:
        if event.what == "start":
            placed = evidence.placed.get((event.job, event.attempt))
            placement = placed and placed["ranks"][event.rank]
            if not placement or (placement["node"], sorted(placement.get("gpus", []))) != (
                event.node,
                sorted(event.gpus),
            ):
                where = f"{event.node} {event.gpus}"
                yield f"{event.job} attempt {event.attempt} ran on {where}; the journal says {placement}"


def successes_really_ran(evidence):
    finished = {event[1:4] for event in evidence.run_events if event.what == "end"}
    for fact in evidence.successes:
        attempt = fact["job"], fact["attempt"]
        if any((*attempt, rank) not in finished for rank in range(len(evidence.placed[attempt]["ranks"]))):
            yield f"{fact['job']} succeeded in the journal, and never reached its end"


def no_gpu_double_booked(evidence):
    ends = {(f["job"], f["attempt"], f["rank"]): f["position"] for f in evidence.journal.of("rank.ended")}
    booked = [
        (placement["node"], gpu, fact["position"], ends.get((*attempt, rank), math.inf), fact["job"])
        for attempt, fact in evidence.placed.items()
        for rank, placement in enumerate(fact["ranks"])
        for gpu in placement.get("gpus", [])
    ]
    yield from _overcommitted(evidence, booked, "in the journal, at position")
    times = defaultdict(list)
    for event in evidence.run_events:
        times[event[1:6]].append(event.time)
    used = [
        (node, gpu, min(at), max(at), job) for (job, _, _, node, gpus), at in times.items() for gpu in gpus
    ]
    yield from _overcommitted(evidence, used, "by the jobs' own events, at time")


def no_healthy_node_lost(evidence):
    def excused(fact, whole_node):
        return any(
            window.node == fact["node"]
            and window.start <= fact["written"] <= window.end
            and window.whole_node >= whole_node
            for window in evidence.fault_windows
        )

    for fact in evidence.journal.of("node.lost"):
        if not excused(fact, whole_node=True):
            yield f"{fact['node']} was declared lost at position {fact['position']}"
    for fact in evidence.journal.of("rank.ended", reason="node_lost"):
        with_its_gang = any(
            excused({"node": placement["node"], "written": fact["written"]}, whole_node=False)
            for placement in evidence.placed[fact["job"], fact["attempt"]]["ranks"]
        )
        if not with_its_gang:
            yield f"{fact['job']} was lost on healthy {fact['node']} at position {fact['position']}"


def no_process_left(evidence):
    yield from (f"a process was left: {process}" for process in evidence.leftovers)


def everything_finished(evidence):
    jobs = Counter()
    for fact in evidence.journal.of("job.ended"):
        jobs[fact["experiment"]] += sum(stop - start for start, stop in fact["indices"])
    wiped = evidence.failed_by_a_wipe()
    for number, submission in evidence.by_id.items():
        state = evidence.ended.get(number, {}).get("state", "unfinished")
        allowed = {
            "succeeded": True,
            "cancelled": submission.cancelled_at is not None,
            "failed": number in wiped,
        }
        if not allowed.get(state):
            yield f"experiment {number} is {state}"
        elif jobs[number] != submission.jobs:
            yield f"experiment {number} has {submission.jobs} jobs, and {jobs[number]} ended"
    yield from (
        f"{submission.key} was never answered" for submission in evidence.submissions if not submission.ids
    )


def views_agree(evidence):
    journal = {number: fact["state"] for number, fact in evidence.ended.items()}
    for gateway, states in evidence.gateway_states.items():
        if wrong := [number for number, state in journal.items() if states.get(number) != state]:
            yield f"{gateway} disagrees with the journal on {len(wrong)} experiments, such as {wrong[0]}"
    if missing := set(range(1, evidence.exported_until + 1)) - evidence.event_positions:
        yield f"the public stream lacks {len(missing)} events, from position {min(missing)}"


def inputs_were_whole(evidence):
    """A job reads exactly what the successful attempt of its dependency wrote, and so no stale attempt's files."""
    written = {
        (event.job, event.attempt): event.value for event in evidence.file_events if event.what == "wrote"
    }
    for event in evidence.file_events_of("read"):
        attempt = evidence.successful_attempt.get(event.about)
        if event.value != written.get((event.about, attempt)):
            yield f"{event.job} attempt {event.attempt} did not find what {event.about} attempt {attempt} wrote"


def no_checkpoint_torn(evidence):
    """Only the checkpoint that an attempt was writing when it ended may be incomplete, as on a single node."""
    last_events = {(event.job, event.attempt): event for event in evidence.file_events}
    cut_short = defaultdict(list)
    for event in last_events.values():
        if event.what == "saving":
            cut_short[event.job, int(event.value)].append(event.attempt)
    for event in evidence.file_events_of("torn"):
        if not any(attempt < event.attempt for attempt in cut_short[event.job, int(event.value)]):
            yield f"{event.job} attempt {event.attempt} found the checkpoint of step {event.value} torn"
    for fact in evidence.journal.of("outputs.stored"):
        for step, is_whole in evidence.stored_checkpoints[fact["manifest"]].items():
            if not is_whole and not any(each <= fact["attempt"] for each in cut_short[fact["job"], step]):
                yield f"step {step} of {fact['job']} was stored torn at position {fact['position']}"


def no_checkpoint_went_back(evidence):
    """No attempt or stored copy has an older checkpoint than an earlier copy, or an earlier attempt that exited."""
    saved = {(event.job, event.attempt): int(event.value) for event in evidence.file_events_of("saved")}
    resumed = {(event.job, event.attempt): int(event.value) for event in evidence.file_events_of("resumed")}
    least = Counter()
    for fact in evidence.journal.facts:
        job = fact.get("job")
        attempt = job, fact.get("attempt")
        if fact["type"] == "attempt.placed.v1" and resumed.get(attempt, math.inf) < least[job]:
            yield f"{job} attempt {fact['attempt']} resumed from step {resumed[attempt]}, not {least[job]} or later"
        elif fact["type"] == "rank.ended.v1" and fact["reason"] == "exit" and attempt in saved:
            if not evidence.was_wiped(fact["node"], evidence.placed[attempt]["written"], fact["written"]):
                least[job] = max(least[job], saved[attempt])
        elif fact["type"] == "outputs.stored.v1":
            steps = evidence.stored_checkpoints[fact["manifest"]]
            newest = max((step for step, is_whole in steps.items() if is_whole), default=0)
            if newest < least[job]:
                yield f"the copy of {job} at position {fact['position']} went back from step {least[job]} to {newest}"
            least[job] = max(least[job], newest)


def one_run_for_each_due_time(evidence):
    """Each due time has one experiment or one skip. The due times are worked out here, not read from the facts."""
    journal, recurrence = evidence.journal, evidence.recurrence
    if recurrence is None:
        return
    if len(added := journal.of("schedule.added")) != 1:
        yield f"the schedule was added {len(added)} times"
        return
    removed_at = min((fact["at"] for fact in journal.of("schedule.removed")), default=journal.facts[-1]["at"])
    first = math.floor(added[0]["at"]) + recurrence.every_s
    due_times = range(first, math.floor(max(removed_at, recurrence.until)) + 1, recurrence.every_s)
    skips = Counter(fact["due_at"] for fact in journal.of("schedule.skipped"))
    for due_at in due_times:
        runs = evidence.scheduled.get(due_at, [])
        if (count := len(runs) + skips[due_at]) > 1 or (not count and due_at <= recurrence.until):
            yield f"due time {due_at} has experiments {runs}, and {skips[due_at]} skips"
    for stray in sorted({*evidence.scheduled, *skips} - set(due_times)):
        yield f"{stray} has a run or a skip, and is no due time"
    runs = sorted((due_at, number) for due_at, numbers in evidence.scheduled.items() for number in numbers)
    if not runs:
        yield "the schedule never ran"
    if runs != sorted((fact["due_at"], fact["experiment"]) for fact in journal.of("schedule.fired")):
        yield "the schedule's own facts disagree with the experiments that it submitted"
    for due_at, number in runs:
        if (state := evidence.ended.get(number, {}).get("state", "unfinished")) != "succeeded":
            yield f"experiment {number}, for due time {due_at}, is {state}"


def trials_ran_as_sampled(evidence):
    """A trial is sampled once, whichever gateways were asked, and each of its attempts gets those parameters."""
    sampled = {}
    for fact in evidence.journal.of("trial.suggested"):
        job = f"{fact['experiment']}/{fact['group']}.{fact['index']}"
        if job in sampled:
            yield f"{job} was sampled again at position {fact['position']}"
        sampled[job] = fact["params"]["x"]
    for event in evidence.file_events:
        if event.what == "sampled" and event.value != sampled.get(event.job):
            yield f"{event.job} attempt {event.attempt} got {event.value}; the journal says {sampled.get(event.job)}"


def needs_came_first(evidence):
    """No job starts before each job that it needs has reached its end, by the jobs' own events."""
    ended_at = {}
    for event in evidence.run_events:
        if event.what == "end":
            ended_at.setdefault(event.job, event.time)
    groups = {
        fact["experiment"]: fact["spec"]["groups"] for fact in evidence.journal.of("experiment.submitted")
    }
    for event in evidence.run_events:
        number, _, name = event.job.partition("/")
        own = groups.get(int(number), {}) if event.what == "start" else {}
        for need in own.get(name.partition(".")[0], {}).get("needs", ()):
            if not own[need].get("grid") and ended_at.get(f"{number}/{need}", math.inf) > event.time:
                yield f"{event.job} attempt {event.attempt} started before {need} had ended"


def terminals_lost_no_byte(evidence):
    """A terminal's output may be cut short with its job, but it has no gap and no repeat."""
    whole = b"".join(b"%d\r\n" % number for number in range(1, TERMINAL_LINES + 1))
    for job, output, exit_code, _ in evidence.terminals:
        if not whole.startswith(output) or (exit_code == 0 and output != whole):
            yield f"the terminal in {job} ended with {exit_code}, after {len(output)} bytes: {output[-60:]}"


def no_needed_blob_collected(evidence):
    yield from (f"the blob {digest} of a last stored copy is gone" for digest in evidence.missing_blobs)


CHECKS = (
    submissions_kept,
    one_experiment_for_each_key,
    cancels_kept,
    attempts_start_once,
    only_what_was_placed_ran,
    successes_really_ran,
    no_gpu_double_booked,
    no_healthy_node_lost,
    no_process_left,
    everything_finished,
    views_agree,
    inputs_were_whole,
    no_checkpoint_torn,
    no_checkpoint_went_back,
    one_run_for_each_due_time,
    trials_ran_as_sampled,
    needs_came_first,
    terminals_lost_no_byte,
    no_needed_blob_collected,
)


def violations(evidence):
    return {check.__name__: list(check(evidence)) for check in CHECKS}


def _is_success(attempt_ended):
    return (attempt_ended["reason"], attempt_ended["exit_code"]) == ("exit", 0)


def _overcommitted(evidence, spans, where):
    changes = defaultdict(list)
    for node, gpu, start, end, job in spans:
        changes[node, gpu] += [(start, evidence.share(job), job), (end, -evidence.share(job), job)]
    for (node, gpu), steps in changes.items():
        held = 0
        for at, step, job in sorted(steps):
            held += step
            if step > 0 and held > 1:
                yield f"{job} double-booked GPU {gpu} of {node} {where} {at}"
