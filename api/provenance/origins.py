"""`rota provenance`: who ran what, on which code and hardware, and the same for its inputs in turn."""

from collections.abc import Iterator

from rota.api.provenance.hardware import RankFinder
from rota.api.queries import stored_facts
from rota.api.queries.outputs import Span, input_spans
from rota.api.queries.view import ClusterView, select
from rota.api.stores.pages import experiment_key
from rota.projections.history import AttemptRecord
from rota.projections.live.experiment import Experiment, Group
from rota.projections.views import optional_timestamp
from rota.schemas.base.ids import Ref
from rota.schemas.http.provenance import AttemptProvenance, Code, JobProvenance, Origin, Provenance
from rota.schemas.journal.facts import ExperimentSubmitted
from rota.schemas.spec import grid
from rota.schemas.spec.git import GitState
from rota.schemas.spec.policy import Actor
from rota.schemas.views import timestamp

MAX_SOURCES = 100
JOBS_PER_SOURCE = 10
MAX_ATTEMPTS = 10
MAX_TASKS = 100
MAX_INPUTS = 100
SHORT_HASH_CHARACTERS = 12
"""How much of the code's hash others than its owner get. Any token that knows all of it can fetch the code."""


def provenance(view: ClusterView, actor: Actor, ref: Ref, limit: int) -> Provenance:
    tracer = _Tracer(view, actor)
    root = tracer.origin(ref, limit)
    sources: dict[Ref, tuple[int, Origin]] = {}
    while tracer.pending:
        source = next(iter(tracer.pending))
        before = tracer.pending.pop(source)
        if _includes(ref, source) or (source in sources and sources[source][0] >= before):
            continue
        if not actor.sees(view.experiment(source.experiment).spec.project):
            tracer.note(f"The input {source} is in a project that this token may not see.")
        elif len(sources) >= MAX_SOURCES and source not in sources:
            tracer.note(f"Only the nearest {MAX_SOURCES} inputs are shown; ask for the provenance of one.")
        else:
            sources[source] = before, tracer.origin(source, min(limit, JOBS_PER_SOURCE), before)
    own = {name: getattr(root, name) for name in Origin.__struct_fields__}
    return Provenance(**own, sources=[origin for _, origin in sources.values()], notes=list(tracer.notes))


def code_of(experiment: Experiment, whole_hash: bool) -> Code:
    workspace, git = experiment.spec.workspace, GitState.of(experiment.spec.tags)
    return Code(
        hash=workspace.code and workspace.code[: None if whole_hash else SHORT_HASH_CHARACTERS],
        folder=None if workspace.code else workspace.folder,
        git_commit=git.commit if git else None,
        git_dirty=git.dirty if git else None,
    )


class _Tracer:
    """Describes work with one caller's rights, and collects the inputs that it meets."""

    def __init__(self, view: ClusterView, actor: Actor) -> None:
        self._view, self._actor, self._ranks = view, actor, RankFinder(view)
        self.pending: dict[Ref, int] = {}
        """Inputs yet to be described, each with the last position at which a job that read it was placed."""
        self.notes: dict[str, None] = {}

    def note(self, text: str) -> None:
        self.notes[text] = None

    def origin(self, ref: Ref, limit: int, before: int | None = None) -> Origin:
        """`before` leaves out the attempts placed from that position on."""
        experiment = self._view.experiment(ref.experiment)
        spans, jobs = select(experiment, ref), list[JobProvenance]()
        for group, start, stop in spans:
            if (stop := min(stop, start + limit - len(jobs))) > start:
                jobs += self._jobs(experiment, group, start, stop, before)
        return Origin(
            ref=str(ref),
            name=experiment.spec.name,
            user=experiment.user,
            project=experiment.spec.project,
            submitted_at=timestamp(experiment.submitted_at),
            rerun_of=self._rerun_of(experiment),
            schedule=experiment.spec.schedule,
            code=code_of(experiment, self._actor.owns(experiment.user, experiment.spec.project)),
            job_count=sum(stop - start for _, start, stop in spans),
            jobs=jobs,
        )

    def _jobs(
        self, experiment: Experiment, group: Group, start: int, stop: int, before: int | None
    ) -> Iterator[JobProvenance]:
        launch, attempts = group.spec.launch, self._view.attempts(group, start, stop)
        with_env = self._actor.owns(experiment.user, experiment.spec.project)
        spans = input_spans(self._view, experiment, group)
        if len(spans) > MAX_INPUTS:
            self.note(f"Only the first {MAX_INPUTS} inputs of {experiment.id}/{group.name} are shown.")
        if len(launch.tasks) > MAX_TASKS:
            self.note(f"Only the first {MAX_TASKS} commands of {experiment.id}/{group.name} are shown.")
        for index in range(start, stop):
            records = [each for each in attempts.get(index, ()) if before is None or each.position < before]
            placed = records[-1].position if records else before or self._view.state.position + 1
            inputs = [self._input(group, span, placed) for span in spans[:MAX_INPUTS]]
            self.pending |= {source: max(placed, self.pending.get(source, 0)) for source in inputs}
            params = group.params(index)
            yield JobProvenance(
                id=group.ref(index),
                commands=[grid.substitute(task.command, params) for task in launch.tasks[:MAX_TASKS]],
                params=params,
                env=dict(launch.env) if with_env else dict.fromkeys(launch.env),
                image=launch.image,
                container=group.spec.shape.container,
                environment=launch.environment,
                setup=launch.setup,
                inputs=list(map(str, inputs)),
                attempts=[self._attempt(group, record) for record in records[-MAX_ATTEMPTS:]],
            )

    def _input(self, reader: Group, span: Span, placed: int) -> Ref:
        """The jobs that were an input at a position. Which job is a search's best may have changed since."""
        source = span.group
        whole = Ref(source.experiment, source.name)
        if not source.spec.grid or span.stop - span.start == source.size:
            return whole
        if not self._actor.sees(span.experiment.spec.project):
            return whole
        is_best = any(
            each.best and (each.experiment or reader.experiment, each.job) == (source.experiment, source.name)
            for each in reader.spec.inputs or ()
        )
        attempts = self._view.attempts(source, span.start, span.stop).get(span.start, []) if is_best else []
        if attempts and attempts[-1].position > placed:
            self.note(
                f"Which job of {whole} was its best when it was read is unknown: a better one came later."
            )
            return whole
        return whole._replace(cell=span.start)

    def _attempt(self, group: Group, record: AttemptRecord) -> AttemptProvenance:
        return AttemptProvenance(
            number=record.number,
            placed_at=timestamp(record.placed_at),
            ended_at=optional_timestamp(record.ended_at),
            reason=record.reason,
            exit_code=record.exit_code,
            rank_count=len(record.ranks),
            ranks=self._ranks.ranks(group, record),
        )

    def _rerun_of(self, experiment: Experiment) -> int | None:
        store = self._view.store()
        start, key = store.position_at(experiment.submitted_at), experiment_key(experiment.id)
        for _, fact in stored_facts.search(store, [ExperimentSubmitted], start, 1, key):
            if isinstance(fact, ExperimentSubmitted) and fact.experiment == experiment.id:
                return fact.rerun_of
        return None


def _includes(outer: Ref, inner: Ref) -> bool:
    return outer.experiment == inner.experiment and (
        outer.group is None or (outer.group == inner.group and outer.cell in (None, inner.cell))
    )
