"""Submitting an experiment: check it against the policy's limits, and write the policy's defaults into its spec."""

import graphlib

from msgspec.structs import replace

from rota.projections.live.state import State
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.registry import for_members
from rota.scheduler.lifecycle import after, dependencies
from rota.scheduler.policy import admission
from rota.scheduler.policy.limits import limits
from rota.schemas.base.ids import Ref, is_group_name
from rota.schemas.base.units import plural
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Outcome
from rota.schemas.messages.commands import Command, Submit, SubmitShared
from rota.schemas.spec import sharing
from rota.schemas.spec.experiment import MAX_GROUPS, MAX_JOBS, ExperimentSpec
from rota.schemas.spec.policy import Actor


@for_members(to="submit to the project")
def handle_submit(state: State, command: Command, action: Submit, now: float) -> Decision:
    return submit(state, command.actor, action, now)


@for_members(to="submit to the project")
def handle_submit_shared(state: State, command: Command, action: SubmitShared, now: float) -> Decision:
    return submit(state, command.actor, action, now)


def submit(state: State, actor: Actor, action: Submit, now: float) -> Decision:
    """Check an experiment and record it. The simulator calls this too, to replay past submissions."""
    if isinstance(spec := checked(state, actor, action), Outcome):
        return spec
    groups = spec.groups
    id = state.last_experiment + 1
    spec = replace(spec, workspace=replace(spec.workspace, submitted_at=now))
    yield facts.ExperimentSubmitted(now, id, actor.user, sharing.strip(spec), action.rerun_of)
    experiment = state.experiments[id]
    jobs = sum(experiment.counts.values())
    for name, group in groups.items():
        if group.start_at is not None and group.start_at > now:
            yield facts.GroupDeferred(now, id, name, "", until=group.start_at)
        if group.paused:
            yield facts.JobPaused(now, id, name, [(0, group.size)], actor.user)
    if experiment.after:
        yield from after.refresh(state, experiment, action.ended, now)
        yield from dependencies.resolve_dependencies(experiment, experiment.groups.values(), now)
    return Outcome("done", f"Submitted experiment {id}, with {plural(jobs, 'job')}.", id, jobs)


def checked(state: State, actor: Actor, action: Submit) -> ExperimentSpec | Outcome:
    """The expanded spec with the policy's defaults, or why the actor cannot submit it now."""
    spec = sharing.expand(action.spec)
    if error_message := _spec_error(spec):
        return Outcome("invalid", error_message)
    for text in dict.fromkeys(text for group in spec.groups.values() for text in group.awaited):
        if refusal := _dependency_refusal(state, actor, text, text in action.ended):
            return refusal
    jobs = sum(group.size for group in spec.groups.values())
    if refusal := admission.refusal(state, actor, actor.user, spec.project, jobs, len(spec.groups)):
        return refusal
    allowed, groups = limits(state, actor.user, spec.project), {}
    for name, given in spec.groups.items():
        if isinstance(group := admission.admitted(actor, allowed, name, given), Outcome):
            return group
        groups[name] = group
    return replace(spec, groups=groups)


def _dependency_refusal(state: State, actor: Actor, text: str, has_ended: bool) -> Outcome | None:
    """Refuse an `after` reference that names nothing.

    The gateway has already checked references into archived experiments, which the live state cannot.
    """
    try:
        ref = Ref.parse(text)
    except ValueError as error:
        return Outcome("invalid", f"{error}.")
    live = state.experiments.get(ref.experiment)
    if live is None and 0 < ref.experiment <= state.last_experiment:
        message = f"Experiment {ref.experiment} has just been archived: try again."
        return None if has_ended else Outcome("conflict", message)
    if live is None or str(ref) != text or not actor.sees(live.spec.project) or not after.exists(live, ref):
        return Outcome("invalid", f"There is no {text} to come after: `rota ls` lists the experiments.")
    return None


def _spec_error(spec: ExperimentSpec) -> str | None:
    """Why a spec could never finish, such as a dependency cycle; None if it is sound.

    `rota.specfile` checks the same with better messages. This guards the journal against a sender that skips it.
    """
    groups = spec.groups
    if not 0 < len(groups) <= MAX_GROUPS or sum(group.size for group in groups.values()) > MAX_JOBS:
        return f"An experiment has from 1 to {MAX_JOBS:,} jobs, of which {MAX_GROUPS:,} may be written out."
    for name, group in groups.items():
        if not is_group_name(name) or not group.size or not group.launch.tasks:
            return f"The job {name[:128]!r} has a bad name, an empty grid or no command."
        if group.search and not (group.objective and group.search.space and group.grid):
            return f"The search {name} lacks parameters, trials or a metric."
        if any(sum(each.jobs for each in some) != group.size for some in group.attachments.values()):
            return f"The attachments of {name} do not match its number of jobs."
        if not all(need in groups for need in group.needs):
            return f"The job {name} needs one that is not in the experiment."
    on_start: dict[str, bool] = {}
    for name, group in groups.items():
        if not group.after_conditions.keys() <= set(group.after):
            return f"The job {name} has a condition on a reference that is not in its `after`."
        for ref in group.awaited:
            starts = group.after_conditions.get(ref) == "started"
            if on_start.setdefault(ref, starts) != starts:
                return f"One experiment cannot wait for both the start and the end of {ref}: split it in two."
    try:
        graphlib.TopologicalSorter(
            {name: group.needs for name, group in groups.items() if group.needs}
        ).prepare()
    except graphlib.CycleError as error:
        return f"The job {error.args[1][0]} needs itself, through a cycle."
    return None
