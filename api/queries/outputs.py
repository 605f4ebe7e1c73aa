"""Locate jobs' outputs, on nodes and in the blob store, from the history of their attempts."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import asdict

from rota.api.queries.paging import Paged, bad_cursor, whole_number
from rota.api.queries.view import ClusterView, find_group, select
from rota.projections.expiry import expired_at
from rota.projections.history import AttemptRecord, RankRecord
from rota.projections.live.experiment import Experiment, Group
from rota.projections.live.state import State
from rota.schemas.base.ids import Ref
from rota.schemas.base.units import format_size, plural
from rota.schemas.http.outputs import (
    LOOSE_FILES,
    MAX_JOBS_PER_REQUEST,
    JobOutputs,
    NodeOutputs,
    OutputsRoot,
    Part,
)
from rota.schemas.journal.facts import OutputsStored
from rota.schemas.views import timestamp


class Span(NamedTuple):
    """Consecutive jobs of one group."""

    experiment: Experiment
    group: Group
    start: int
    stop: int
    only: tuple[str, ...] = ()


class Choice(NamedTuple):
    """Which attempt of a job is meant. By default it is the last that started."""

    attempt: int | None = None
    before: int | None = None

    def admits(self, number: int) -> bool:
        return self.attempt in (None, number) and (self.before is None or number < self.before)


def locations(view: ClusterView, ref: Ref, choice: Choice, cursor: str | None) -> Paged[JobOutputs]:
    """Where the outputs are of the jobs that `ref` names. Jobs that have not started are left out."""
    experiment = view.experiment(ref.experiment)
    spans, following = _page([Span(experiment, *span) for span in select(experiment, ref)], cursor)
    return Paged([found for span in spans for found in _locate(view, span, choice)], following)


def inputs(view: ClusterView, ref: Ref, cursor: str | None) -> Paged[NodeOutputs]:
    """Where the inputs are of the group that `ref` names, which are the outputs of other jobs."""
    experiment = view.experiment(ref.experiment)
    spans, following = _page(input_spans(view, experiment, find_group(experiment, ref)), cursor)
    found = [
        NodeOutputs(
            **asdict(outputs),
            root=root_of(span.experiment),
            only=list(span.only),
            best=_is_best(span.group, outputs),
        )
        for span in spans
        for outputs in _locate(view, span, Choice())
    ]
    return Paged(found, following)


def only_on_node(view: ClusterView, node: str, cursor: str | None) -> Paged[NodeOutputs]:
    """What would be lost with a node: outputs that are there, and have no final copy in the blob store.

    A page covers part of one experiment, and may be empty. It begins with the experiment's `LOOSE_FILES`,
    since only the node knows whether there are any.
    """
    first, _, within = (cursor or "0").partition("-")
    number = _next_experiment(view, node, whole_number(first))
    if number is None:
        return Paged([])
    experiment = view.experiment(number)
    spans, following = _page([Span(experiment, *span) for span in select(experiment, Ref(number))], within)
    found = [] if within else [_loose_files(view.state, experiment, node)]
    for outputs in (each for span in spans for each in _locate(view, span, Choice())):
        outputs.parts = [part for part in outputs.parts if part.node == node and _is_only_copy(part)]
        if outputs.parts and outputs.expired_at is None:
            found.append(NodeOutputs(**asdict(outputs), root=root_of(experiment)))
    return Paged(found, f"{number}-{following}" if following else str(number + 1))


class SoleCopies(NamedTuple):
    """A summary of the outputs that exist on only one node: how many jobs, their size, and a few references."""

    jobs: int
    size: int
    examples: list[str]

    def warning(self, node: str) -> str:
        more = ", ..." if self.jobs > len(self.examples) else ""
        size = f", {format_size(self.size)}" if self.size else ""
        return (
            f"The outputs of {plural(self.jobs, 'job')} ({', '.join(self.examples)}{more}{size}) are only on "
            f"{node}, and are lost with it."
        )


def sole_copies(view: ClusterView, node: str) -> SoleCopies:
    """Summarize the outputs that would be lost with a node, over all pages of `only_on_node`."""
    jobs = size = 0
    examples: list[str] = []
    cursor: str | None = "0"
    while cursor:
        page = only_on_node(view, node, cursor)
        for outputs in page.items:
            if outputs.job != LOOSE_FILES:
                jobs, size = jobs + 1, size + (outputs.parts[0].size or 0)
                examples = [*examples, f"{outputs.experiment}/{outputs.job}"][:5]
        cursor = page.next
    return SoleCopies(jobs, size, examples)


def root_of(experiment: Experiment, loose_files: bool = False) -> OutputsRoot:
    workspace, groups = experiment.spec.workspace, tuple(experiment.groups) if loose_files else ()
    return OutputsRoot(experiment.user, workspace.outputs, workspace.submitted_at, groups)


def node_state(state: State, name: str) -> Literal["up", "unreachable", "lost", "removed"]:
    if (node := state.nodes.get(name)) is None:
        return "removed"
    return "up" if node.contact == "heard" else node.contact


def _is_only_copy(part: Part) -> bool:
    return part.files != 0 and part.stored != "final"


def _loose_files(state: State, experiment: Experiment, node: str) -> NodeOutputs:
    return NodeOutputs(
        experiment=experiment.id,
        job=LOOSE_FILES,
        attempt=1,
        running=False,
        parts=[Part(node=node, ranks=[], node_state=node_state(state, node))],
        root=root_of(experiment, loose_files=True),
    )


def _next_experiment(view: ClusterView, node: str, first: int) -> int | None:
    """The lowest id, from `first` on, of an experiment that ran on the node and whose files are not deleted."""
    live = [each.id for each in view.state.experiments.values() if node in each.nodes]
    while True:
        archived = view.store().archived_on(node, first)
        found = min((each for each in (*live, archived) if each is not None and each >= first), default=None)
        if found is None or found not in view.history.removed:
            return found
        first = found + 1


def input_spans(view: ClusterView, experiment: Experiment, group: Group) -> list[Span]:
    patterns: dict[Ref, list[str]] = {}
    """Glob patterns by source job. An empty pattern stands for the job's whole output folder."""
    if group.spec.takes_all_needs:
        patterns = {Ref(experiment.id, name): [""] for name in _all_needs(experiment, group)}
    for each in group.spec.inputs or ():
        ref = Ref.of(each.experiment or experiment.id, each.job)
        if each.best:
            trials = find_group(view.experiment(ref.experiment), ref).trials
            if trials is None or trials.best is None:
                continue
            ref = ref._replace(cell=trials.best)
        patterns.setdefault(ref, []).append(each.only)
    spans = []
    for ref, given in patterns.items():
        source = view.experiment(ref.experiment)
        only = () if "" in given else tuple(given)
        spans += [Span(source, *span, only) for span in select(source, ref)]
    return spans


def _is_best(group: Group, outputs: JobOutputs) -> bool:
    return group.trials is not None and group.trials.best == Ref.of(0, outputs.job).cell


def _all_needs(experiment: Experiment, group: Group) -> list[str]:
    found = dict.fromkeys(group.spec.needs)
    pending = list(found)
    while pending:
        further = [name for name in experiment.groups[pending.pop()].spec.needs if name not in found]
        found |= dict.fromkeys(further)
        pending += further
    return list(found)


def _page(spans: Sequence[Span], cursor: str | None) -> tuple[list[Span], str | None]:
    """The job ranges of one page, and the next page's cursor, which is a range's number and a job's index."""
    first, _, index = (cursor or "0.0").partition(".")
    if whole_number(first) > len(spans):
        raise bad_cursor()
    page, remaining, start = [], MAX_JOBS_PER_REQUEST, whole_number(index)
    for number in range(int(first), len(spans)):
        span = spans[number]
        start = max(start, span.start)
        stop = min(span.stop, start + remaining)
        page.append(span._replace(start=start, stop=stop))
        if stop < span.stop:
            return page, f"{number}.{stop}"
        remaining, start = remaining - max(0, stop - start), 0
    return page, None


def _locate(view: ClusterView, span: Span, choice: Choice) -> Iterator[JobOutputs]:
    group, store = span.group, view.store()
    expiries = view.history.expired.get(group.experiment, ())
    has_copies = store.has_stored_outputs(group.experiment)
    for index, attempts in sorted(view.attempts(group, span.start, span.stop).items()):
        started = [each for each in attempts if any(rank.tasks for rank in each.ranks)]
        chosen = next((each for each in reversed(started) if choice.admits(each.number)), None)
        if chosen is None:
            continue
        job = group.spec.job_name(group.name, index)
        later = {rank.node for each in started if each.position > chosen.position for rank in each.ranks}
        parts, expiry = [], expired_at(expiries, job, chosen.placed_at)
        for node, ranks in _ranks_by_node(chosen).items():
            copy = store.stored_outputs(group.experiment, job, chosen.number, node) if has_copies else None
            parts.append(_part(view.state, node, ranks, None if expiry else copy, node in later))
        running = chosen.ended_at is None
        yield JobOutputs(
            experiment=group.experiment,
            job=job,
            attempt=chosen.number,
            running=running,
            parts=parts,
            expired_at=timestamp(expiry) if expiry else None,
        )


def _ranks_by_node(attempt: AttemptRecord) -> dict[str, dict[int, RankRecord]]:
    found: dict[str, dict[int, RankRecord]] = {}
    for number, rank in enumerate(attempt.ranks):
        if rank.tasks or rank.reason == "node_lost":
            found.setdefault(rank.node, {})[number] = rank
    return found


def _part(
    state: State, node: str, ranks: dict[int, RankRecord], copy: OutputsStored | None, overwritten: bool
) -> Part:
    part = Part(node=node, ranks=list(ranks), node_state=node_state(state, node), overwritten=overwritten)
    part.lost = any(rank.reason == "node_lost" and rank.outputs is None for rank in ranks.values())
    sizes = [rank.outputs for rank in ranks.values() if rank.outputs is not None]
    if len(sizes) == len(ranks):  # these ranks share one folder, and each measured it when it ended
        part.files, part.size = max((size.files, size.size) for size in sizes)
    if copy is not None:
        part.stored, part.manifest = "final" if copy.final else "periodic", copy.manifest
        if copy.final:
            part.files, part.size = copy.outputs.files, copy.outputs.size
    return part
