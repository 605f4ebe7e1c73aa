"""Compares three records: what clients were told, the journal, and the marks that jobs wrote themselves.

It shares no code with the scheduler. Each check yields one sentence for each violation.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.faults.journal import Journal


@dataclass
class Told:
    """All that the clients know of one idempotency key, which is also the experiment's name."""

    key: str
    jobs: int
    gpu_share: dict[str, float]
    """Of each device that it is given, for each group."""
    ids: set[int] = field(default_factory=set)
    cancelled_at: float | None = None
    """When a cancel was acknowledged."""


class Mark(NamedTuple):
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


class Excuse(NamedTuple):
    """A fault that may cost a node its attempts, or with `whole_node` get it declared lost."""

    node: str
    start: float
    end: float
    whole_node: bool = False


@dataclass
class Evidence:
    told: list[Told]
    journal: Journal
    marks: list[Mark]
    excuses: list[Excuse]
    leftovers: list[str]
    """Processes of jobs that were still alive at the end."""
    gateway_states: dict[str, dict[int, str]]
    """What each gateway finally said of each experiment."""
    event_positions: set[int]
    exported_until: int

    def __post_init__(self):
        self.submitted = defaultdict(list)
        for fact in self.journal.of("experiment.submitted"):
            self.submitted[fact["spec"]["name"]].append(fact["experiment"])
        self.by_id = {number: told for told in self.told for number in self.submitted[told.key]}
        self.ended = {fact["experiment"]: fact for fact in self.journal.of("experiment.ended")}
        self.placed = {(fact["job"], fact["attempt"]): fact for fact in self.journal.of("attempt.placed")}

    def share(self, job):
        experiment, _, name = job.partition("/")
        told = self.by_id.get(int(experiment))
        return told.gpu_share[name.partition(".")[0]] if told else 1.0


def submissions_kept(evidence):
    for told in evidence.told:
        if missing := told.ids - set(evidence.submitted[told.key]):
            yield f"{told.key} was acknowledged as {missing}, which the journal does not say"


def one_experiment_for_each_key(evidence):
    for key, numbers in evidence.submitted.items():
        if len(numbers) > 1:
            yield f"{key} became experiments {numbers}"
        if key.startswith("poison") and numbers:
            yield f"{key} was refused, and yet became experiment {numbers}"


def cancels_kept(evidence):
    cancels = {fact["experiment"]: fact for fact in reversed(evidence.journal.of("experiment.cancelled"))}
    for number, told in evidence.by_id.items():
        over = cancels.get(number) or evidence.ended.get(number)
        if told.cancelled_at is not None and (over is None or over["at"] > told.cancelled_at):
            yield f"experiment {number} went on after its cancel was acknowledged"
    # A job that waited in line was sent to its node when it was lined up, not when its turn came.
    sent = [fact for fact in evidence.placed.values() if "behind" not in fact]
    for fact in sent + evidence.journal.of("job.lined_up"):
        if (cancel := cancels.get(fact["experiment"])) and cancel["position"] < fact["position"]:
            yield f"{fact.get('job') or fact['group']} was placed after its cancel"


def attempts_start_once(evidence):
    starts = Counter(mark[1:4] for mark in evidence.marks if mark.what == "start")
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
    for mark in evidence.marks:
        if mark.what == "start":
            placed = evidence.placed.get((mark.job, mark.attempt))
            seat = placed and placed["ranks"][mark.rank]
            if not seat or (seat["node"], sorted(seat.get("gpus", []))) != (mark.node, sorted(mark.gpus)):
                yield f"{mark.job} attempt {mark.attempt} ran on {mark.node} {mark.gpus}; the journal says {seat}"


def successes_really_ran(evidence):
    finished = {mark[1:4] for mark in evidence.marks if mark.what == "end"}
    late = [fact for fact in evidence.journal.of("rank.amended") if fact.get("final")]
    for fact in filter(_is_success, evidence.journal.of("attempt.ended") + late):
        attempt = fact["job"], fact["attempt"]
        if any((*attempt, rank) not in finished for rank in range(len(evidence.placed[attempt]["ranks"]))):
            yield f"{fact['job']} succeeded in the journal, and never reached its end"


def no_gpu_double_booked(evidence):
    ends = {(f["job"], f["attempt"], f["rank"]): f["position"] for f in evidence.journal.of("rank.ended")}
    booked = [
        (seat["node"], gpu, fact["position"], ends.get((*attempt, rank), math.inf), fact["job"])
        for attempt, fact in evidence.placed.items()
        for rank, seat in enumerate(fact["ranks"])
        for gpu in seat.get("gpus", [])
    ]
    yield from _overcommitted(evidence, booked, "in the journal, at position")
    times = defaultdict(list)
    for mark in evidence.marks:
        times[mark[1:6]].append(mark.time)
    used = [
        (node, gpu, min(at), max(at), job) for (job, _, _, node, gpus), at in times.items() for gpu in gpus
    ]
    yield from _overcommitted(evidence, used, "by the jobs' own marks, at time")


def no_healthy_node_lost(evidence):
    def excused(fact, whole_node):
        return any(
            excuse.node == fact["node"]
            and excuse.start <= fact["at"] <= excuse.end
            and excuse.whole_node >= whole_node
            for excuse in evidence.excuses
        )

    for fact in evidence.journal.of("node.lost"):
        if not excused(fact, whole_node=True):
            yield f"{fact['node']} was declared lost at position {fact['position']}"
    for fact in evidence.journal.of("rank.ended", reason="node_lost"):
        with_its_gang = any(
            excused({"node": seat["node"], "at": fact["at"]}, whole_node=False)
            for seat in evidence.placed[fact["job"], fact["attempt"]]["ranks"]
        )
        if not with_its_gang:
            yield f"{fact['job']} was lost on healthy {fact['node']} at position {fact['position']}"


def no_process_left(evidence):
    yield from (f"a process was left: {process}" for process in evidence.leftovers)


def everything_finished(evidence):
    jobs = Counter()
    for fact in evidence.journal.of("job.ended"):
        jobs[fact["experiment"]] += sum(stop - start for start, stop in fact["indices"])
    for number, told in evidence.by_id.items():
        state = evidence.ended.get(number, {}).get("state", "unfinished")
        if state not in (("succeeded",) if told.cancelled_at is None else ("succeeded", "cancelled")):
            yield f"experiment {number} is {state}"
        elif jobs[number] != told.jobs:
            yield f"experiment {number} has {told.jobs} jobs, and {jobs[number]} ended"
    yield from (f"{told.key} was never answered" for told in evidence.told if not told.ids)


def views_agree(evidence):
    journal = {number: fact["state"] for number, fact in evidence.ended.items()}
    for gateway, states in evidence.gateway_states.items():
        if wrong := [number for number, state in journal.items() if states.get(number) != state]:
            yield f"{gateway} disagrees with the journal on {len(wrong)} experiments, such as {wrong[0]}"
    if missing := set(range(1, evidence.exported_until + 1)) - evidence.event_positions:
        yield f"the public stream lacks {len(missing)} events, from position {min(missing)}"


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
