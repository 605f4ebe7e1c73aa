"""The list of users, with their tokens and their work."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from rota.projections.live.account import Account
from rota.projections.live.state import State
from rota.scheduler.policy import membership
from rota.schemas import views
from rota.schemas.spec.experiment import WHOLE
from rota.schemas.spec.policy import Token, user_scope


def token_info(token: Token) -> views.TokenInfo:
    actor, expires_at = token.actor, _time(token.expires_at)
    return views.TokenInfo(token.id, actor.user, actor.role, list(actor.projects), expires_at=expires_at)


def listed(
    state: State, seen_at: Mapping[str, float], disk: Mapping[str, int], now: float
) -> list[views.User]:
    tokens: defaultdict[str, list[Token]] = defaultdict(list)
    for token in state.tokens.values():
        if token.actor.role != "agent":
            tokens[token.actor.user].append(token)
    prefix = user_scope("")
    submitters = {scope.removeprefix(prefix) for scope in state.accounts if scope.startswith(prefix)}
    running = Counter(state.experiments[attempt.experiment].user for attempt in state.attempts.values())

    def user(name: str) -> views.User:
        account = state.accounts.get(user_scope(name)) or Account()
        return views.User(
            name=name,
            roles=sorted({token.actor.role for token in tokens[name] if not token.has_expired(now)}),
            tokens=list(map(token_info, tokens[name])),
            projects=membership.projects_of(state, name),
            active_at=_time(max(state.active_at.get(name, 0.0), seen_at.get(name, 0.0))),
            running=running[name],
            waiting=account.unfinished_jobs - running[name],
            cpus=account.cpu_millis / WHOLE,
            gpus=account.gpu_millis / WHOLE,
            disk=disk.get(name, 0),
            removed_at=_time(state.removed_users.get(name)),
        )

    return list(map(user, sorted(tokens.keys() | submitters)))


def _time(at: float | None) -> str | None:
    return views.timestamp(at) if at else None
