"""The weights, quotas and limits that apply to one user's jobs in one project."""

from typing import NamedTuple, TypeVar

from rota.projections.live.state import State
from rota.schemas.spec.experiment import MAX_JOBS, WHOLE
from rota.schemas.spec.policy import CLUSTER, Policy, project_scope, user_scope

T = TypeVar("T")

DEFAULT_MAX_GRACE_SECONDS = 3600.0
DEFAULT_MAX_QUEUED_JOBS = 2 * MAX_JOBS
DEFAULT_MAX_COMMAND_RATE = 20.0
BYTES_PER_COMMAND = 4096
"""Under `max_command_rate`, a large command counts as one more for each this many bytes."""

_UNSET = Policy()


class Quota(NamedTuple):
    """The most CPU and GPU that a user or a project may have allocated at once. None means no limit."""

    cpu_millis: int | None
    gpu_millis: int | None


class Limits(NamedTuple):
    """The effective policy for one user in one project."""

    weight: float
    user_quota: Quota
    project_quota: Quota
    max_priority: int
    default_time_limit: float | None
    max_time_limit: float | None
    default_memory: int | None
    keep: float | None
    max_uploads: int | None
    max_grace: float
    max_queued_jobs: int
    max_command_rate: float
    idle_gpu_timeout: float | None
    cpu_hour_price: float | None
    gpu_hour_price: float | None


def limits(state: State, user: str, project: str) -> Limits:
    """Combine the policies of the user, the project and the cluster.

    The two weights multiply, and both quotas apply. For other keys the user's value wins, then the project's.
    """
    own = state.policies.get(user_scope(user), _UNSET)
    shared = state.policies.get(project_scope(project), _UNSET)
    cluster = state.policies.get(CLUSTER, _UNSET)
    return Limits(
        (own.weight or cluster.weight or 1.0) * (shared.weight or 1.0),
        _quota(_first(own.max_cpus, cluster.max_cpus), _first(own.max_gpus, cluster.max_gpus)),
        _quota(shared.max_cpus, shared.max_gpus),
        _first(own.max_priority, shared.max_priority, cluster.max_priority) or 0,
        _first(own.default_time_limit, shared.default_time_limit, cluster.default_time_limit),
        _first(own.max_time_limit, shared.max_time_limit, cluster.max_time_limit),
        _first(own.default_memory, shared.default_memory, cluster.default_memory),
        _first(own.keep, shared.keep, cluster.keep),
        _first(own.max_uploads, cluster.max_uploads),
        _or_default(DEFAULT_MAX_GRACE_SECONDS, own.max_grace, shared.max_grace, cluster.max_grace),
        _or_default(DEFAULT_MAX_QUEUED_JOBS, own.max_queued_jobs, cluster.max_queued_jobs),
        _or_default(DEFAULT_MAX_COMMAND_RATE, own.max_command_rate, cluster.max_command_rate),
        _first(own.idle_gpu_timeout, shared.idle_gpu_timeout, cluster.idle_gpu_timeout),
        _first(own.cpu_hour_price, shared.cpu_hour_price, cluster.cpu_hour_price),
        _first(own.gpu_hour_price, shared.gpu_hour_price, cluster.gpu_hour_price),
    )


def _first(*values: T | None) -> T | None:
    return next((value for value in values if value is not None), None)


def _or_default(default: T, *values: T | None) -> T:
    return default if (value := _first(*values)) is None else value


def _quota(cpus: float | None, gpus: float | None) -> Quota:
    return Quota(None if cpus is None else round(cpus * WHOLE), None if gpus is None else round(gpus * WHOLE))
