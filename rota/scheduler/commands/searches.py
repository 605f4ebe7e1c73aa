"""Commands on searches. Gateways sample and prune, and the scheduler only records what is still valid."""

from rota.projections.live.experiment import Ending, Experiment, Group
from rota.projections.live.state import State
from rota.scheduler.commands import retry
from rota.scheduler.commands.jobs import recall
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.target import Target, for_owner
from rota.scheduler.lifecycle import attempts, dependencies
from rota.scheduler.policy import admission, locks
from rota.schemas.base.units import plural
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Outcome
from rota.schemas.messages import commands
from rota.schemas.messages.commands import Command
from rota.schemas.spec.experiment import MAX_JOBS
from rota.schemas.spec.policy import Actor
from rota.schemas.spec.search import MAX_TRIALS


@for_owner
def suggest(state: State, command: Command, action: commands.Suggest, target: Target, now: float) -> Decision:
    group, index = target.groups[0], target.ref.cell
    if index is None or group.spec.search is None or action.params.keys() != group.spec.search.space.keys():
        return Outcome("invalid", f"{target.ref} is not a trial with these parameters.")
    if group.phase(index) != "unsampled":
        return target.unchanged(f"{target.ref} no longer waits for parameters.")
    yield facts.TrialSuggested(now, group.experiment, group.name, index, action.params)
    return target.done("Sampled", 1)


@for_owner
def prune(state: State, command: Command, action: commands.Prune, target: Target, now: float) -> Decision:
    spec = target.groups[0].spec
    if target.ref.cell is None or spec.search is None or spec.objective is None:
        return Outcome("invalid", f"{target.ref} is not a trial.")
    attempt = state.attempts.get(str(target.ref))
    if attempt is None or attempt.number != action.attempt or attempt.state != "running":
        return target.unchanged(f"Attempt {action.attempt} of {target.ref} is no longer running.")
    yield facts.TrialPruned(now, attempt.experiment, attempt.job, attempt.number, action.step, action.score)
    message = f"pruned at step {action.step}, with {spec.objective.metric} at {action.score:.4g}"
    yield from attempts.stop(state, attempt, Ending("pruned", None, message), now)
    return target.done("Pruned", 1)


@for_owner
def set_trials(
    state: State, command: Command, action: commands.SetTrials, target: Target, now: float
) -> Decision:
    searches = [group for group in target.groups if group.spec.search]
    if len(searches) != 1 or target.ref.cell is not None:
        fix = (
            f"name one, like {searches[0].experiment}/{searches[0].name}" if searches else "it has no trials"
        )
        return Outcome("invalid", f"{target.ref} is not a search: {fix}.")
    name, added = f"{searches[0].experiment}/{searches[0].name}", action.trials - searches[0].size
    if not added:
        return target.unchanged(f"{name} already has {plural(action.trials, 'trial')}.")
    if refusal := _size_refusal(target, searches[0], action.trials) or _policy_refusal(
        state, command.actor, target.experiment, searches[0], added
    ):
        return refusal
    live = yield from recall(state, command, action, target, now)
    if isinstance(live, Outcome):
        return live
    group, actor = live.experiment.groups[searches[0].name], command.actor.user
    groups = [group, *dependencies.downstream(live.experiment, [group])]
    lowered = yield from admission.readmit(state, command.actor, live.experiment, groups, now)
    yield facts.SearchExtended(now, group.experiment, group.name, [(group.size, action.trials)], actor)
    yield from retry.rerun_dependants(state, actor, live.experiment, group, action, now)
    return Outcome(
        "done", f"{name} now has {plural(action.trials, 'trial')}.{lowered}", group.experiment, added
    )


def _policy_refusal(
    state: State, actor: Actor, experiment: Experiment, search: Group, added: int
) -> Outcome | None:
    later = dependencies.downstream(experiment, [search])
    if refusal := locks.refusal(
        actor, retry.STOPPING_LOCKS, [(each, [(0, each.size)]) for each in (search, *later)]
    ):
        return refusal
    jobs = added + sum(each.size - each.unfinished - each.count("cancelled") for each in later)
    groups = sum(not each.unfinished for each in (search, *later))
    return admission.refusal(state, actor, experiment.user, experiment.spec.project, jobs, groups)


def _size_refusal(target: Target, group: Group, trials: int) -> Outcome | None:
    name = f"{group.experiment}/{group.name}"
    if trials < group.size:
        return Outcome(
            "invalid",
            f"{name} has {group.size:,} trials, and a search only grows: `rota cancel {name}` ends it.",
        )
    if trials > MAX_TRIALS or sum(target.experiment.counts.values()) + trials - group.size > MAX_JOBS:
        return Outcome(
            "invalid", f"A search has at most {MAX_TRIALS:,} trials, and an experiment {MAX_JOBS:,} jobs."
        )
    return None
