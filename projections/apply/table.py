"""The registry of effects: for each type of fact, the function that applies it to the state."""

from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from rota.projections.live.state import State

F = TypeVar("F")

EFFECTS: dict[type, Callable[[State, Any], None]] = {}


def effect(function: Callable[[State, F], None]) -> Callable[[State, F], None]:
    """Register a function for the type of its `fact`."""
    EFFECTS[get_type_hints(function)["fact"]] = function
    return function


def before_effect(function: Callable[[State, F], None]) -> Callable[[State, F], None]:
    """Call a function just before the effect that another module has registered for the type of its `fact`."""
    kind = get_type_hints(function)["fact"]
    own = EFFECTS[kind]

    def both(state: State, fact: F) -> None:
        function(state, fact)
        own(state, fact)

    EFFECTS[kind] = both
    return function
