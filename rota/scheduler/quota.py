"""What policy leaves to a user and a project: weights, and the part of a quota that is not in use."""

from typing import NamedTuple

from rota.projections.state import State
from rota.scheduler.fit import UNLIMITED
from rota.schemas.experiment import WHOLE, Shape
from rota.schemas.policy import CLUSTER, Policy, project_scope, user_scope

_UNSET = Policy()


class Headroom(NamedTuple):
    cpu_millis: int = UNLIMITED
    gpu_millis: int = UNLIMITED

    def ranks(self, shape: Shape) -> int:
        """How many ranks of this shape it has room for."""
        count = self.cpu_millis // shape.cpu_millis if shape.cpu_millis else UNLIMITED
        return min(count, self.gpu_millis // (shape.gpus * shape.gpu_millis)) if shape.gpus else count

    def admits(self, shape: Shape) -> bool:
        return self is NO_QUOTA or self.ranks(shape) >= shape.ranks

    def within(self, other: "Headroom") -> "Headroom":
        if other is NO_QUOTA:
            return self
        return Headroom(min(self.cpu_millis, other.cpu_millis), min(self.gpu_millis, other.gpu_millis))

    def less(self, cpu_millis: int, gpu_millis: int) -> "Headroom":
        return Headroom(max(0, self.cpu_millis - cpu_millis), max(0, self.gpu_millis - gpu_millis))


NO_QUOTA = Headroom()


def weight(state: State, scope: str) -> float:
    return state.policies.get(scope, _UNSET).weight or _fallback(state, scope).weight or 1.0


def quota(state: State, scope: str) -> Headroom:
    """The whole quota of a user or a project."""
    own, fallback = state.policies.get(scope, _UNSET), _fallback(state, scope)
    cpus = fallback.max_cpus if own.max_cpus is None else own.max_cpus
    gpus = fallback.max_gpus if own.max_gpus is None else own.max_gpus
    if cpus is None and gpus is None:
        return NO_QUOTA
    return Headroom(*(UNLIMITED if limit is None else round(limit * WHOLE) for limit in (cpus, gpus)))


def unused(state: State, scope: str) -> Headroom:
    whole = quota(state, scope)
    account = state.accounts.get(scope)
    if whole is NO_QUOTA or account is None:
        return whole
    return whole.less(account.cpu_millis, account.gpu_millis)


def headroom(state: State, user: str, project: str) -> Headroom:
    if not state.policies:
        return NO_QUOTA
    return unused(state, user_scope(user)).within(unused(state, project_scope(project)))


def _fallback(state: State, scope: str) -> Policy:
    return state.policies.get(CLUSTER, _UNSET) if scope.startswith(user_scope("")) else _UNSET
