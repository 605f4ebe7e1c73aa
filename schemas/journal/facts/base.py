"""The base class of all facts."""

from typing import ClassVar

from msgspec import Struct


class BaseFact(Struct, omit_defaults=True, gc=False):
    """The base of all facts. Its class variables declare what a type of fact is about, and are not stored.

    Each `about_*` names the attribute that holds that subject, whose value may be None. The gateway indexes facts by
    these as it stores them, so a declaration that is added later does not find the facts already stored.
    """

    at: float
    """Journal time, in seconds since 1970. It never goes back."""

    about_experiment: ClassVar[str | None] = None
    """An experiment's number. The fact is then also about that experiment's user and project."""
    about_job: ClassVar[str | None] = None
    """A job's full reference, such as `42/train.3`."""
    about_group: ClassVar[str | None] = None
    """A group's name. The fact is about all the jobs of that group, unless `about_indices` picks some."""
    about_indices: ClassVar[str | None] = None
    about_node: ClassVar[str | None] = None
    about_ranks: ClassVar[str | None] = None
    """A list of `Seat`, in place of `about_node`. The fact is about the node of each."""
    about_user: ClassVar[str] = "actor"
    """The user who caused the fact. A type that lacks this attribute names no user."""
    about_project: ClassVar[str | None] = None
    """A project's name, for a fact that is about no experiment."""
    public: ClassVar[bool] = False
    """Whether every token sees the event. If not, a token limited to some projects sees only those projects'."""
    enters_state: ClassVar[str | None] = None
    """The value of the event filter `state` that finds this fact. `ended` stands for the fact's own `state` field."""
