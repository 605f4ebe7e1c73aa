"""The invariants that hold between batches. Each check recomputes an index or count from scratch and compares."""

from collections import Counter
from collections.abc import Iterator

from rota.projections.live.experiment import PREFETCHED, Experiment, Group, group_counts
from rota.projections.live.node import Node
from rota.projections.live.state import BrokenInvariant, State
from rota.projections.live.timers import GroupDeferral, JobDelay, Timer, timers_of
from rota.schemas.base.ids import JOB_OUTCOMES, JobState
from rota.schemas.spec.experiment import WHOLE
from rota.schemas.spec.policy import project_scope, user_scope


def validate(state: State) -> None:
    """Raise BrokenInvariant if any invariant fails. Call it between batches. Its cost is linear in the state's size."""
    if found := list(violations(state)):
        raise BrokenInvariant("; ".join(found[:10]))


def violations(state: State) -> Iterator[str]:
    for experiment in state.experiments.values():
        yield from _experiment(state, experiment)
    yield from _attempts(state)
    yield from _nodes(state)
    yield from _prefetch_queues(state)
    yield from _accounts(state)
    yield from _unfinished_work(state)
    yield from _indexes(state)


def _experiment(state: State, experiment: Experiment) -> Iterator[str]:
    counts: Counter[JobState] = Counter()
    for group in experiment.groups.values():
        counts.update(group_counts(group, state.attempts))
        for problem in _group(state, experiment, group):
            yield f"{experiment.id}/{group.name} {problem}"
    if counts != Counter(experiment.counts):
        yield f"experiment {experiment.id} counts {experiment.counts} and has {dict(counts)}"
    if experiment.unfinished != sum(group.unfinished > 0 for group in experiment.groups.values()):
        yield f"experiment {experiment.id} miscounts its unfinished groups"
    if (experiment.outcome is None) != (experiment.unfinished > 0):
        yield f"experiment {experiment.id} is {experiment.state} with {experiment.unfinished} unfinished groups"


def _group(state: State, experiment: Experiment, group: Group) -> Iterator[str]:
    spans = group.select(tuple(group.jobs))
    if [start for start, _ in spans] + [group.size] != [0] + [stop for _, stop in spans]:
        yield "has a job that is in two states, or in none"
    if group.unfinished != group.size - sum(group.count(outcome) for outcome in JOB_OUTCOMES):
        yield "miscounts its unfinished jobs"
    needs = group.spec.needs + group.indirect_needs
    if group.unfinished_needs != sum(experiment.groups[need].unfinished > 0 for need in needs):
        yield "miscounts its unfinished needs"
    if group.unfinished_after != sum(experiment.after[ref].outcome is None for ref in group.spec.awaited):
        yield "miscounts what it comes after"
    if any(index in members for members in group.past_attempts.values() for index in group.tried):
        yield "has two counts of a job's attempts"
    if "blocked" in group.jobs and not group.awaits_dependencies:
        yield "is blocked by nothing"
    if any(group.ref(index) not in state.attempts for index in group.jobs.get("placed", ())):
        yield "has a placed job without an attempt"
    if group.spec.max_parallel is not None and group.count("placed") > group.spec.max_parallel:
        yield "runs more than max_parallel"
    if sorted(group.deferred_until) != list(group.jobs.get("deferred", ())):
        yield "has a deferred job without a time, or a time without a job"
    if group.deferral is not None and not group.unfinished:
        yield "is deferred, and has ended"
    if group.trials and group.trials.best != group.best_of(group.jobs.get("succeeded", ())):
        yield "names the wrong job as its best"
    if group.spec.search and (
        any(map(group.params, group.jobs.get("unsampled", ())))
        or not all(
            group.params(index) for phase in ("queued", "placed") for index in group.jobs.get(phase, ())
        )
    ):
        yield "runs a trial without parameters, or keeps one waiting that has them"
    for index, tries in group.tried.items():
        if tries.failures > group.spec.retries + (group.phase(index) == "failed"):
            yield f"job {index} went past its retries"


def _attempts(state: State) -> Iterator[str]:
    for attempt in state.attempts.values():
        if state.group_of(attempt).phase(attempt.index) != "placed":
            yield f"{attempt.job} has an attempt and is not placed"
        if not any(rank.ordered and not rank.ended for rank in attempt.ranks):
            yield f"{attempt.job} has an attempt that no node is working on"


def _nodes(state: State) -> Iterator[str]:
    expected = {name: Node(name, "", "", 0, node.inventory) for name, node in state.nodes.items()}
    for attempt in state.attempts.values():
        for number, rank in enumerate(attempt.ranks):
            if not rank.ended:
                expected[rank.node].allocate(attempt.shape, rank.gpus, 1)
                expected[rank.node].ranks.setdefault(attempt.job, []).append(number)
    for name, node in state.nodes.items():
        for field in ("ranks", "cpu_millis", "memory_bytes", "gpu_millis", "containers", "resources"):
            if getattr(node, field) != getattr(expected[name], field):
                yield f"{name}'s {field} disagree with its attempts"
        if any(millis > WHOLE for millis in node.gpu_millis.values()):
            yield f"a GPU of {name} is double-booked"
        if node.ranks and node.state in ("lost", "drained"):
            yield f"{name} is {node.state} and has ranks"
    if sum((Counter(node.resources) for node in expected.values()), Counter()) != +state.resources_in_use:
        yield "the countable resources in use disagree with the attempts"


def _prefetch_queues(state: State) -> Iterator[str]:
    for node in state.nodes.values():
        for holder, queue in node.lines.items():
            if holder not in node.ranks or not queue.prefetched_jobs:
                yield f"the prefetch queue behind {holder} on {node.name} is empty, or waits for nothing"
    in_phase = [
        group.ref(index)
        for experiment in state.experiments.values()
        for group in experiment.groups.values()
        for phase in PREFETCHED
        for index in group.jobs.get(phase, ())
    ]
    if sorted(in_phase) != sorted(
        prefetched.job for node in state.nodes.values() for prefetched in node.prefetched_jobs()
    ):
        yield "the nodes' prefetch queues disagree with the jobs that are prefetched"


def _accounts(state: State) -> Iterator[str]:
    cpu_millis: Counter[str] = Counter()
    gpu_millis: Counter[str] = Counter()
    for attempt in state.attempts.values():
        experiment = state.experiments[attempt.experiment]
        live = [rank for rank in attempt.ranks if not rank.ended]
        for scope in (user_scope(experiment.user), project_scope(experiment.spec.project)):
            cpu_millis[scope] += attempt.shape.cpu_millis * len(live)
            gpu_millis[scope] += attempt.shape.gpu_millis * sum(len(rank.gpus) for rank in live)
    for scope, account in state.accounts.items():
        if (account.cpu_millis, account.gpu_millis) != (cpu_millis[scope], gpu_millis[scope]):
            yield f"the account of {scope} disagrees with its attempts"


def _unfinished_work(state: State) -> Iterator[str]:
    jobs: Counter[str] = Counter()
    groups: Counter[str] = Counter()
    for experiment in state.experiments.values():
        jobs[user_scope(experiment.user)] += sum(group.unfinished for group in experiment.groups.values())
        groups[user_scope(experiment.user)] += experiment.unfinished
    for scope, account in state.accounts.items():
        if (account.unfinished_jobs, account.unfinished_groups) != (jobs[scope], groups[scope]):
            yield f"the account of {scope} miscounts its unfinished jobs"


def _indexes(state: State) -> Iterator[str]:
    groups = [(each, group) for each in state.experiments.values() for group in each.groups.values()]
    placeable = {
        (experiment.id, group.name, group.priority)
        for experiment, group in groups
        if experiment.held is None and group.is_placeable
    }
    queued = {
        (group.experiment, group.name, job_class.priority)
        for job_class, members in state.queue.job_classes.items()
        for group in members.values()
    }
    if placeable != queued:
        yield f"the queue disagrees with the groups about {sorted(placeable ^ queued)[:3]}"
    timers: list[Timer] = [
        JobDelay(until, group.experiment, group.name, index)
        for _, group in groups
        for index, until in group.deferred_until.items()
    ]
    deferrals = {(each.id, group.name): group.deferral for each, group in groups if group.deferral}
    timers += [GroupDeferral(each.until, *key) for key, each in deferrals.items() if each.until is not None]
    timers += [timer for node in state.nodes.values() for timer in timers_of(node)]
    if state.awaiting_nodes.keys() != {key for key, each in deferrals.items() if each.until is None}:
        yield "the list of groups that wait for a node is wrong"
    if sorted(timers, key=lambda timer: timer.sort_key) != list(state.timers):
        yield "the timers disagree with the deferred jobs or the maintenance windows"
    following = {
        (ref, each.id) for each in state.experiments.values() if not each.outcome for ref in each.after
    }
    indexed = (item for refs in state.dependants.values() for item in refs.items())
    if following != {(str(ref), number) for ref, numbers in indexed for number in numbers}:
        yield "the index of experiments that come after others is wrong"
    if set(state.finished) != {each.id for each in state.experiments.values() if each.outcome is not None}:
        yield "the list of finished experiments is wrong"
