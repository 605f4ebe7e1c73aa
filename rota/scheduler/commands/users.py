"""What admins do about users: issue and revoke their tokens, and remove them."""

from difflib import get_close_matches

from rota.projections.live.state import State
from rota.scheduler.commands.jobs import cancel_jobs
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.registry import for_admins
from rota.scheduler.commands.scheduled_runs import catch_up
from rota.scheduler.commands.schedules import remove_schedule
from rota.scheduler.commands.target import Target
from rota.schemas.base.ids import Ref
from rota.schemas.base.units import plural
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Outcome
from rota.schemas.messages import commands
from rota.schemas.messages.commands import Command
from rota.schemas.spec.policy import Token, user_scope


@for_admins
def create_token(state: State, command: Command, action: commands.CreateToken, now: float) -> Decision:
    token = action.token
    if token.hash in state.tokens:
        return Outcome("done", "That token exists already.")
    if token.hash in state.revoked or any(other.id == token.id for other in state.tokens.values()):
        return Outcome("conflict", "That token was revoked, or its id is taken: create another.")
    yield facts.TokenCreated(now, command.actor.user, token)
    return Outcome("done", f"Created token {token.id} for {token.actor.user}.", changed=1)


@for_admins
def revoke_token(state: State, command: Command, action: commands.RevokeToken, now: float) -> Decision:
    if not (tokens := [token for token in state.tokens.values() if token.id == action.id]):
        return Outcome("not_found", f"There is no token {action.id}: `rota token list` gives the ids.")
    if _leaves_no_admin(state, tokens):
        cause = "That is the last admin token that never expires"
        return Outcome("conflict", f"{cause}: create another before you revoke it.")
    yield facts.TokenRevoked(now, command.actor.user, action.id, tokens[0].actor.user)
    return Outcome("done", f"Revoked token {action.id}.", changed=1)


@for_admins
def remove_user(state: State, command: Command, action: commands.RemoveUser, now: float) -> Decision:
    user, actor = action.user, command.actor
    of_people = [token for token in state.tokens.values() if token.actor.role != "agent"]
    tokens = [token for token in of_people if token.actor.user == user]
    if not tokens and user_scope(user) not in state.accounts and user not in state.removed_users:
        near = get_close_matches(user, {token.actor.user for token in of_people}, n=1)
        fix = f"did you mean {near[0]}?" if near else "`rota user ls` lists them."
        return Outcome("not_found", f"There is no user {user}: {fix}")
    if _leaves_no_admin(state, tokens):
        cause = f"{user} has the last admin token that never expires"
        return Outcome("conflict", f"{cause}: create one for someone else first.")
    for token in tokens:
        yield facts.TokenRevoked(now, actor.user, token.id, user)
    for join_token in [each for each in state.credentials.join_tokens.values() if each.created_by == user]:
        yield facts.JoinTokenRevoked(now, actor.user, join_token.id)
    schedules = [each for each in state.schedules.values() if each.user == user]
    for schedule in schedules:
        yield from catch_up(state, schedule, now)  # a refusal must not keep the user in
        yield from remove_schedule(schedule, actor.user, now)
    jobs = 0
    for experiment in [each for each in state.experiments.values() if each.user == user and each.unfinished]:
        target = Target(Ref(experiment.id), experiment, list(experiment.groups.values()))
        jobs += yield from cancel_jobs(state, actor, target, False, now)
    yield facts.UserRemoved(now, actor.user, user)
    message = f"Removed {user}: revoked {plural(len(tokens), 'token')}, and cancelled {plural(jobs, 'job')}"
    message += f" and {plural(len(schedules), 'schedule')}." if schedules else "."
    return Outcome("done", f"{message} Their files stay until `rota rm --user {user}`.", changed=1)


def _leaves_no_admin(state: State, revoked: list[Token]) -> bool:
    admins = [token for token in state.tokens.values() if token.is_lasting_admin]
    return bool(admins) and all(token in revoked for token in admins)
