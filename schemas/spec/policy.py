"""Weights, quotas and limits, and who is acting."""

from typing import Annotated

from msgspec import Meta, Struct

from rota.schemas.base.bounds import Amount, Count, Digest, Name, Seconds, Whole
from rota.schemas.base.ids import Role

CLUSTER = "cluster"


class Policy(Struct, frozen=True, omit_defaults=True):
    """The keys set for one scope. The cluster's stand for each user who has none of their own."""

    weight: Annotated[float, Meta(ge=1e-6, le=1e6)] | None = None
    max_gpus: Amount | None = None
    max_cpus: Amount | None = None
    max_priority: Whole | None = None
    default_time_limit: Seconds | None = None
    max_time_limit: Seconds | None = None
    default_memory: Count | None = None


def user_scope(user: str) -> str:
    return f"user:{user}"


def project_scope(project: str) -> str:
    return f"project:{project}"


class Actor(Struct, frozen=True, omit_defaults=True):
    user: Name
    role: Role
    projects: tuple[Name, ...] = ()
    """Empty means all."""

    def sees(self, project: str) -> bool:
        return not self.projects or project in self.projects

    def owns(self, user: str, project: str) -> bool:
        """Whether it may change that user's work, and see its `env` values."""
        return self.sees(project) and (self.role == "admin" or (self.role == "member" and self.user == user))


class Token(Struct, frozen=True):
    id: Name
    hash: Digest
    actor: Actor
