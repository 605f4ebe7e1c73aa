"""The succeeded jobs that a retry must run again, because their outputs are gone."""

from rota.api.problems import Problem
from rota.api.queries.outputs import Span, input_spans
from rota.api.queries.view import ClusterView, covers, select
from rota.projections.expiry import expired_at
from rota.projections.live.experiment import RETRYABLE, Group
from rota.scheduler.lifecycle.dependencies import downstream
from rota.schemas.base.ids import Ref
from rota.schemas.base.indices import Indices, Ranges
from rota.schemas.views import timestamp


def for_retry(view: ClusterView, ref: Ref, is_retry: bool) -> dict[str, Ranges]:
    """By group, the jobs whose outputs a node found to be gone, or that were deleted and are needed again.

    Deleted outputs are needed if `ref` names their group or job, or they are inputs of a job that is about to run.
    Raises Problem if such inputs lie outside `ref`, since a node may not notice that they are missing. Without
    `is_retry`, the group `ref` is about to gain jobs, and no job is run again for its outputs.
    """
    experiment = view.experiment(ref.experiment)
    lost = {
        name: Indices.of(jobs.ranges())
        for name, jobs in view.history.lost_outputs.get(ref.experiment, {}).items()
    }
    sources = {ref.experiment, *(Ref.parse(text).experiment for text in experiment.after)}
    if not any(number in view.history.expired or view.store().removed_at(number) for number in sources):
        return {name: jobs.ranges() for name, jobs in lost.items()}

    def add(group: Group, indices: list[int]) -> None:
        for index in indices:
            if index not in (jobs := lost.setdefault(group.name, Indices())):
                jobs.add(index, index + 1)

    named = [Span(experiment, *span) for span in select(experiment, ref)]
    if is_retry and ref.group is not None:
        add(named[0].group, list(_deleted(view, named[0])))
    failed = [span.group for span in named if not is_retry or span.group.select(RETRYABLE, ref.cell)]
    pending = [
        *failed,
        *downstream(experiment, failed),
        *(span.group for span in named if lost.get(span.group.name)),
    ]
    seen: set[str] = set()
    while pending:
        if (group := pending.pop()).name in seen:
            continue
        seen.add(group.name)
        for span in input_spans(view, experiment, group):
            if not (deleted := _deleted(view, span)):
                continue
            job, cause = next((span.group.ref(index), cause) for index, cause in deleted.items())
            if not (is_retry and covers(ref, job)):
                source = Ref(span.experiment.id, span.group.name)
                raise Problem(
                    409,
                    f"{experiment.id}/{group.name} needs the outputs of {job}, which {cause}; "
                    f"`rota retry {source}` makes them again.",
                )
            add(span.group, list(deleted))
            pending.append(span.group)
    return {name: jobs.ranges() for name, jobs in lost.items()}


def _deleted(view: ClusterView, span: Span) -> dict[int, str]:
    """The succeeded jobs of a span whose files have expired or were removed, each with those words."""
    group, found = span.group, {}
    expiries, removed_at = (
        view.history.expired.get(group.experiment, ()),
        view.store().removed_at(group.experiment),
    )
    if not (expiries or removed_at) or "succeeded" not in group.jobs:
        return {}
    for index, (*_, last) in sorted(view.attempts(group, span.start, span.stop).items()):
        if index not in group.jobs["succeeded"] or all(
            rank.outputs and not rank.outputs.files for rank in last.ranks
        ):
            continue
        if last.position < removed_at:
            found[index] = "`rota rm` deleted"
        elif at := expired_at(expiries, group.spec.job_name(group.name, index), last.placed_at):
            found[index] = f"expired at {timestamp(at)[:19]}Z"
    return found
