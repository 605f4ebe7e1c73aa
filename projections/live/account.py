"""What a user or a project holds now, and has held lately. Quotas and fair share read this."""

import math
from functools import lru_cache

from msgspec import Struct

from rota.schemas.spec.experiment import WHOLE
from rota.schemas.spec.policy import project_scope, user_scope

HALF_LIFE_SECONDS = 24 * 3600.0
CPUS_PER_GPU = 16
"""Holding one GPU costs as much as holding this many CPUs."""

_DECAY = math.log(2) / HALF_LIFE_SECONDS


def cost(cpu_millis: int, gpu_millis: int) -> float:
    """In CPUs."""
    return (cpu_millis + CPUS_PER_GPU * gpu_millis) / WHOLE


@lru_cache(maxsize=16_384)
def scopes(user: str, project: str) -> tuple[str, str]:
    """Of the two accounts that an experiment is charged to."""
    return user_scope(user), project_scope(project)


class Account(Struct, gc=False):
    cpu_millis: int = 0
    gpu_millis: int = 0
    used: float = 0.0
    """Cost times seconds, decayed, as it stood at `at`."""
    at: float = 0.0

    def usage(self, now: float) -> float:
        lost = -math.expm1(_DECAY * (self.at - now))
        return self.used * (1 - lost) + cost(self.cpu_millis, self.gpu_millis) * lost / _DECAY

    def hold(self, now: float, cpu_millis: int, gpu_millis: int) -> None:
        """Take more from now on, or with negative amounts give some back."""
        if now != self.at:
            self.used, self.at = self.usage(now), now
        self.cpu_millis += cpu_millis
        self.gpu_millis += gpu_millis
