"""Which projects a user may put work in, by the policy key `members`.

A project with members admits only them. A user who is a member of some project is confined to those, since they
could otherwise escape its limits by naming a project that has no policy.
"""

from rota.projections.live.state import State
from rota.schemas.spec.policy import EVERYONE, Actor, project_scope

_NAMES_SHOWN = 5


def projects_of(state: State, user: str) -> list[str]:
    """The projects that list this user as a member."""
    return [
        scope.removeprefix(project_scope(""))
        for scope, policy in state.policies.items()
        if policy.members and (user in policy.members or EVERYONE in policy.members)
    ]


def refusal(state: State, actor: Actor, project: str) -> str | None:
    """Why the actor may not put work in the project, if they may not. Only the role `member` is bound."""
    if actor.role != "member":
        return None
    policy, own = state.policies.get(project_scope(project)), projects_of(state, actor.user)
    if project in own or not (own or (policy and policy.members)):
        return None
    fix = f"use --project with {' or '.join(own[:_NAMES_SHOWN])}, or ask" if own else "ask"
    return f"{actor.user} is not among the `members` of the project {project}: {fix} an admin."
