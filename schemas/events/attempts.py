"""Events about attempts, ranks and trials."""

from msgspec import Struct

from rota.schemas.base.ids import EntryKind, Reason
from rota.schemas.events.base import Time
from rota.schemas.events.experiments import OfExperiment, OfGroup


class OfAttempt(OfExperiment):
    """An event about one attempt, which is one placement of a job. Attempts are numbered from 1."""

    job: str
    attempt: int


class AttemptActed(OfAttempt):
    """An event about an attempt, caused by the user `actor`."""

    actor: str


class Seat(Struct):
    """One rank's placement: its node and the indices of its GPUs."""

    rank: int
    node: str
    gpus: list[int]


class AttemptPlaced(OfAttempt):
    """The scheduler allocated resources to every rank of an attempt."""

    rank_count: int
    ranks: list[Seat]


class AttemptStopping(OfAttempt):
    """An attempt's ranks were told to stop, for this reason."""

    reason: Reason
    message: str
    actor: str | None


class AttemptSignalled(AttemptActed):
    """A user sent a signal, such as `USR1`, to one rank of an attempt. A null `rank` stands for all."""

    signal: str
    rank: int | None
    all_processes: bool


class EvictionWarned(OfAttempt):
    """An attempt was sent its `warn_signal`, because maintenance of `node` will requeue it at `stops_at`."""

    node: str
    stops_at: Time


class IdleWarned(OfAttempt):
    """An attempt is stopped at `stops_at` unless it uses its GPUs. `by_policy` is false for its own `timeout`."""

    stops_at: Time
    timeout: float
    by_policy: bool
    message: str


class IdleCleared(OfAttempt):
    """An attempt's warning about idle GPUs no longer holds."""

    message: str


class AttemptEnded(OfAttempt):
    """Every rank of an attempt has ended."""

    reason: Reason
    exit_code: int | None
    elapsed: float
    message: str


class OfRank(OfAttempt):
    """An event about one rank of an attempt."""

    rank: int
    node: str


class PortsChosen(OfRank):
    """A node chose a number for each of a rank's named ports."""

    ports: dict[str, int]


class TaskStarted(OfRank):
    """A rank started one of its job's tasks."""

    task: int
    name: str


class TaskEnded(TaskStarted):
    """One task of a rank ended."""

    exit_code: int | None
    elapsed: float


class RankEntered(OfRank):
    """The user `actor` entered a running rank. `resumed` marks a reconnection to an earlier entry."""

    actor: str
    kind: EntryKind
    command: str | None
    """For `exec`, the command. It is empty for the job's shell."""
    port: str | None
    resumed: bool


class RankEnded(OfRank):
    """A rank ended, after holding `cpus` and `gpus` for `held_seconds`. Usage that was not measured is null."""

    reason: Reason
    exit_code: int | None
    elapsed: float
    held_seconds: float
    cpus: float
    gpus: float
    used_cpu_seconds: float | None
    used_gpu_seconds: float | None
    peak_memory: int | None
    metrics: dict[str, float]


class RankAmended(OfRank):
    """The real result of a rank that was reported as `node_lost`. If `final`, it is now the attempt's result."""

    reason: Reason
    exit_code: int | None
    elapsed: float
    metrics: dict[str, float]
    final: bool


class TrialSuggested(OfGroup):
    """The trial `job` of a search was given its parameters."""

    job: str
    index: int
    params: dict[str, str]


class TrialPruned(OfAttempt):
    """A running trial was judged unpromising by its `score` at this step, and is stopped."""

    step: int
    score: float


ATTEMPT_DATA: dict[str, type[Struct]] = {
    "rota.attempt.placed.v1": AttemptPlaced,
    "rota.attempt.started.v1": OfAttempt,
    "rota.attempt.paused.v1": AttemptActed,
    "rota.attempt.unpaused.v1": AttemptActed,
    "rota.attempt.stopping.v1": AttemptStopping,
    "rota.attempt.signalled.v1": AttemptSignalled,
    "rota.attempt.eviction_warned.v1": EvictionWarned,
    "rota.attempt.idle_warned.v1": IdleWarned,
    "rota.attempt.idle_cleared.v1": IdleCleared,
    "rota.attempt.outdated.v1": OfAttempt,
    "rota.attempt.ended.v1": AttemptEnded,
    "rota.ports.chosen.v1": PortsChosen,
    "rota.task.started.v1": TaskStarted,
    "rota.task.ended.v1": TaskEnded,
    "rota.rank.entered.v1": RankEntered,
    "rota.rank.ended.v1": RankEnded,
    "rota.rank.amended.v1": RankAmended,
    "rota.trial.suggested.v1": TrialSuggested,
    "rota.trial.pruned.v1": TrialPruned,
}
