"""What a fact is about, read from the `about_*` declarations of its type in `rota.schemas.journal.facts`.

The gateway's page index, its event filters and the exporter all use this, so they cannot disagree.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, get_args

from rota.schemas.journal.facts import Fact

KINDS: tuple[type[Fact], ...] = get_args(Fact)

Getters = dict[type, Callable[[Fact], Any]]
"""By type of fact, the function that reads one subject. Types that lack the subject have no entry."""


def _getters(declaration: str) -> Getters:
    return {kind: attrgetter(name) for kind in KINDS if (name := getattr(kind, declaration))}


EXPERIMENT = _getters("about_experiment")
JOB = _getters("about_job")
GROUP = _getters("about_group")
INDICES = _getters("about_indices")
NODE = _getters("about_node")
RANKS = _getters("about_ranks")
PROJECT = _getters("about_project")
USER: Getters = {kind: attrgetter(kind.about_user) for kind in KINDS if hasattr(kind, kind.about_user)}


def read(getters: Getters, fact: Fact) -> Any:
    """One subject of a fact, or None if it has none. For example `read(USER, fact)`."""
    getter = getters.get(type(fact))
    return getter(fact) if getter else None


def experiment_of(fact: Fact) -> int | None:
    getter = EXPERIMENT.get(type(fact))
    return getter(fact) if getter else None


def nodes_of(fact: Fact) -> list[str]:
    if getter := NODE.get(type(fact)):
        return [getter(fact)]
    return [seat.node for seat in getter(fact)] if (getter := RANKS.get(type(fact))) else []
