"""The handler of each command, and the role that the command needs.

A function becomes the handler for the type of its `action` parameter through one of the decorators here, or through
`target.for_owner`. The decorator checks the role, so a handler never sees a caller who lacks it.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, get_type_hints

from rota.projections.live.state import State
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.policy import membership
from rota.schemas.journal.facts import Outcome
from rota.schemas.messages.commands import Command

RequiredRole = Literal["anyone", "member or agent", "member", "owner", "admin"]


class _InProject(Protocol):
    @property
    def project(self) -> str: ...


A = TypeVar("A")
P = TypeVar("P", bound=_InProject)
Decider = Callable[[State, Command, A, float], Decision]


class Handler(NamedTuple):
    """The role that a command needs, and the function that checks that role and then decides the command."""

    role: RequiredRole
    decide: Decider[Any]


HANDLERS: dict[type, Handler] = {}


def register(function: Callable[..., Decision], handler: Handler) -> None:
    """Enter `handler` for the type of the `action` parameter of `function`."""
    kind = get_type_hints(function)["action"]
    if kind in HANDLERS:
        raise TypeError(f"{kind.__name__} has two handlers")
    HANDLERS[kind] = handler


def for_anyone(function: Decider[A]) -> Decider[A]:
    """Register a command that the gateway sends on a caller's behalf, having checked the caller's rights itself."""
    register(function, Handler("anyone", function))
    return function


def for_members(to: str, *, or_agents: bool = False) -> Callable[[Decider[P]], Decider[P]]:
    """Register a command for members and admins of `action.project`. Others read "This token may not `to` PROJECT"."""
    roles = ("member", "admin", "agent") if or_agents else ("member", "admin")

    def decorate(function: Decider[P]) -> Decider[P]:
        def checked(state: State, command: Command, action: P, now: float) -> Decision:
            if command.actor.role not in roles or not command.actor.sees(action.project):
                return Outcome("forbidden", f"This token may not {to} {action.project}: ask an admin.")
            if message := membership.refusal(state, command.actor, action.project):
                return Outcome("forbidden", message)
            return (yield from function(state, command, action, now))

        register(function, Handler("member or agent" if or_agents else "member", checked))
        return function

    return decorate


def for_admins(function: Decider[A]) -> Decider[A]:
    """Register a command for admins whose token is not limited to some projects."""

    def checked(state: State, command: Command, action: A, now: float) -> Decision:
        if command.actor.role != "admin" or command.actor.projects:
            return Outcome("forbidden", "Only an admin of the whole cluster may do that: ask one.")
        return (yield from function(state, command, action, now))

    register(function, Handler("admin", checked))
    return function
