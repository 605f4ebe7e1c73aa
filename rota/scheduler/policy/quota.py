"""Fair-share weights, and how much of a user's or a project's quota is still unused."""

from typing import NamedTuple

from rota.projections.live.state import State
from rota.scheduler.fit import UNLIMITED
from rota.scheduler.policy.limits import limits
from rota.schemas.spec.experiment import Shape
from rota.schemas.spec.policy import project_scope, user_scope


class Headroom(NamedTuple):
    """The CPU and GPU that may still be allocated under a quota, in thousandths."""

    cpu_millis: int = UNLIMITED
    gpu_millis: int = UNLIMITED

    def ranks(self, shape: Shape) -> int:
        """How many ranks of this shape fit in the headroom."""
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


def weight(state: State, user: str, project: str) -> float:
    return limits(state, user, project).weight if state.policies else 1.0


def quota(state: State, scope: str) -> Headroom:
    """The whole quota of a user or a project."""
    if not state.policies:
        return NO_QUOTA
    kind, _, name = scope.partition(":")
    configured = (
        limits(state, name, "").user_quota if kind == "user" else limits(state, "", name).project_quota
    )
    if configured == (None, None):
        return NO_QUOTA
    return Headroom(*(UNLIMITED if limit is None else limit for limit in configured))


def unused(state: State, scope: str) -> Headroom:
    whole = quota(state, scope)
    account = state.accounts.get(scope)
    if whole is NO_QUOTA or account is None:
        return whole
    return whole.less(account.cpu_millis, account.gpu_millis)


def headroom(state: State, user: str, project: str) -> Headroom:
    """What a user may still allocate in a project, under the quotas of both."""
    if not state.policies:
        return NO_QUOTA
    return unused(state, user_scope(user)).within(unused(state, project_scope(project)))
