"""Fair-share weights, and what is still unused of a user's or a project's quota, and of the cluster's resources."""

from typing import NamedTuple

from rota.projections.live.state import State
from rota.scheduler.fit import UNLIMITED, Counts, less_counts
from rota.scheduler.policy.limits import limits
from rota.schemas.spec.experiment import Shape
from rota.schemas.spec.policy import CLUSTER, project_scope, user_scope


class Headroom(NamedTuple):
    """The CPU and GPU that may still be allocated under a quota, in thousandths."""

    cpu_millis: int = UNLIMITED
    gpu_millis: int = UNLIMITED
    resources: Counts = ()
    """What is left of the cluster's countable resources. Those that are not listed are not limited."""

    def ranks(self, shape: Shape) -> int:
        """How many ranks of this shape fit in the headroom."""
        count = self.cpu_millis // shape.cpu_millis if shape.cpu_millis else UNLIMITED
        for name, need in shape.resources:
            count = min(count, dict(self.resources).get(name, UNLIMITED) // need)
        return min(count, self.gpu_millis // (shape.gpus * shape.gpu_millis)) if shape.gpus else count

    def admits(self, shape: Shape) -> bool:
        return self is NO_QUOTA or self.ranks(shape) >= shape.ranks

    def within(self, other: "Headroom") -> "Headroom":
        if other is NO_QUOTA:
            return self
        return Headroom(
            min(self.cpu_millis, other.cpu_millis),
            min(self.gpu_millis, other.gpu_millis),
            self.resources or other.resources,
        )

    def less(self, cpu_millis: int, gpu_millis: int) -> "Headroom":
        return Headroom(max(0, self.cpu_millis - cpu_millis), max(0, self.gpu_millis - gpu_millis))

    def after(self, shape: Shape, ranks: int) -> "Headroom":
        """What is left once that many ranks are allocated."""
        left = self.less(ranks * shape.cpu_millis, ranks * shape.gpus * shape.gpu_millis)
        return left._replace(resources=less_counts(self.resources, shape.resources, ranks))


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
    cpu_millis, gpu_millis = (UNLIMITED if limit is None else limit for limit in configured)
    return Headroom(cpu_millis, gpu_millis)


def unused(state: State, scope: str) -> Headroom:
    """What is left of a user's or a project's quota or, for `CLUSTER`, of the cluster's countable resources."""
    if scope == CLUSTER:
        left = tuple(
            (name, max(0, count - state.resources_in_use[name]))
            for name, count in state.cluster_resources.items()
        )
        return Headroom(resources=left) if left else NO_QUOTA
    whole = quota(state, scope)
    account = state.accounts.get(scope)
    if whole is NO_QUOTA or account is None:
        return whole
    return whole.less(account.cpu_millis, account.gpu_millis)


def headroom(state: State, user: str, project: str) -> Headroom:
    """What a user may still allocate in a project, under the quotas of both and the cluster's resources."""
    if not state.policies:
        return NO_QUOTA
    own = unused(state, user_scope(user)).within(unused(state, project_scope(project)))
    return own.within(unused(state, CLUSTER))
