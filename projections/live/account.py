"""A user's or project's current allocation and recent usage, for quotas and fair share."""

import math
from functools import lru_cache

from msgspec import Struct

from rota.schemas.spec.experiment import WHOLE
from rota.schemas.spec.policy import project_scope, user_scope

HALF_LIFE_SECONDS = 24 * 3600.0
CPUS_PER_GPU = 16
"""In fair share, one GPU costs as much as this many CPUs."""

_DECAY = math.log(2) / HALF_LIFE_SECONDS


def cost(cpu_millis: int, gpu_millis: int) -> float:
    """The fair-share cost of an allocation, in CPUs."""
    return (cpu_millis + CPUS_PER_GPU * gpu_millis) / WHOLE


@lru_cache(maxsize=16_384)
def scopes(user: str, project: str) -> tuple[str, str]:
    """The scopes of the two accounts that an experiment is charged to: its user's and its project's."""
    return user_scope(user), project_scope(project)


class Account(Struct, gc=False):
    """What one user's or project's jobs are allocated now, and their past usage with exponential decay."""

    cpu_millis: int = 0
    gpu_millis: int = 0
    used: float = 0.0
    """Decayed usage in cost-seconds, as of the time `at`."""
    unfinished_jobs: int = 0
    unfinished_groups: int = 0
    """With `unfinished_jobs`, counted only in a user's account."""
    at: float = 0.0

    def usage(self, now: float) -> float:
        lost = -math.expm1(_DECAY * (self.at - now))
        return self.used * (1 - lost) + cost(self.cpu_millis, self.gpu_millis) * lost / _DECAY

    def allocate(self, now: float, cpu_millis: int, gpu_millis: int) -> None:
        """Add to the allocation from `now` on. Negative amounts release resources."""
        if now != self.at:
            self.used, self.at = self.usage(now), now
        self.cpu_millis += cpu_millis
        self.gpu_millis += gpu_millis
