"""Queries about nodes, the queue, and why a job waits."""

import re

from msgspec.structs import replace

from rota.api.problems import Problem
from rota.api.queries import overview
from rota.api.queries.paging import Paged
from rota.api.queries.view import ClusterView, select
from rota.projections import resources
from rota.projections import views as show
from rota.projections.live.experiment import Experiment, Group, job_state
from rota.scheduler.explain import why as explain
from rota.schemas import views
from rota.schemas.base.ids import Ref
from rota.schemas.base.units import format_duration, quote
from rota.schemas.spec.policy import Actor

QUEUE_SHOWN = 200
NOTED_WAIT_SECONDS = 2.0

_JOB_REFERENCE = re.compile(r"(?<![\w/.-])([0-9]{1,15})/[\w.@+-]*[\w@+-]")


def node(view: ClusterView, actor: Actor, name: str) -> views.Node:
    if name not in view.state.nodes:
        raise Problem(404, f"There is no node {quote(name)}; `rota nodes` lists them.")
    latest = view.readings.latest.get(name)
    return show.node(view.state, view.state.nodes[name], latest, actor.projects, view.now)


def nodes(view: ClusterView, actor: Actor, limit: int, first: str) -> Paged[views.Node]:
    names = sorted(name for name in view.state.nodes if name >= first)
    return Paged([node(view, actor, name) for name in names[:limit]], next(iter(names[limit:]), None))


def idle_gpus(view: ClusterView, actor: Actor) -> list[views.IdleGpu]:
    found = resources.idle_gpus(view.state, view.readings.latest, view.now)
    return [gpu for gpu in found if actor.sees(gpu.project)]


def cluster(view: ClusterView, actor: Actor, names: list[str] | None = None) -> overview.Overview:
    """The cluster's overview, with every node or only those in `names`."""
    state = view.state
    return overview.Overview(
        position=state.position,
        time=views.timestamp(view.now),
        counts=show.cluster_counts(state, actor.projects),
        nodes=[node(view, actor, name) for name in sorted(state.nodes if names is None else names)],
        queue=show.queue(state, actor.projects, QUEUE_SHOWN),
        idle_gpus=idle_gpus(view, actor),
        nodes_needed=view.forecasts.nodes_needed(view.now),
        other_projects=overview.other_projects(view, actor),
        reserved=overview.reserved(state, actor),
    )


def why(view: ClusterView, actor: Actor, ref: Ref) -> views.Why:
    experiment = view.experiment(ref.experiment)
    spans = select(experiment, ref)
    group, start, stop = spans[0]
    waited = _past_wait(view, experiment, group, start) if len(spans) == 1 and stop - start == 1 else ""
    if experiment.id not in view.state.experiments:
        state = job_state(group, start, {}) if ref.group and stop - start == 1 else experiment.state
        return views.Why(state=state, summary=f"{ref} waits for nothing: it has ended ({state}).{waited}")
    found = explain.why(view.state, ref, view.now)
    found.summary = _without_unseen_jobs(view, actor, found.summary) + waited
    for each in found.nodes:
        each.reason = _without_unseen_jobs(view, actor, each.reason)
    wants_gpus = any(group.spec.shape.gpus and "queued" in group.jobs for group, _, _ in spans)
    waits = wants_gpus and (ref.cell is None or found.state == "queued")
    return replace(found, idle_gpus=idle_gpus(view, actor)) if waits else found


def _without_unseen_jobs(view: ClusterView, actor: Actor, text: str) -> str:
    """An explanation names the jobs in the way. Leave out those of projects that the caller's token may not see."""

    def shown(reference: re.Match[str]) -> str:
        experiment = view.state.experiments.get(int(reference[1]))
        is_seen = experiment is None or actor.sees(experiment.spec.project)
        return reference[0] if is_seen else "another project's job"

    return _JOB_REFERENCE.sub(shown, text)


def _past_wait(view: ClusterView, experiment: Experiment, group: Group, index: int) -> str:
    """For a job that had to wait, a sentence with the `rota why --at` command that explains the wait.

    The command names the middle of the wait, because at its end the resources were already free.
    """
    attempts = view.attempts(group, index, index + 1).get(index)
    seconds = attempts[0].placed_at - experiment.submitted_at if attempts else 0.0
    if seconds < NOTED_WAIT_SECONDS:
        return ""
    middle = views.timestamp(round(experiment.submitted_at + seconds / 2))
    return (
        f" It was first placed {format_duration(seconds)} after its submission: "
        f"`rota why {group.ref(index)} --at {middle}` says what held it."
    )
