"""The live state as bytes. A snapshot is a cache: one of another version is dropped, and the journal replayed."""

from collections import OrderedDict

from msgspec import Struct
from msgspec.structs import replace

from rota.projections.live import dependants
from rota.projections.live.account import Account
from rota.projections.live.credentials import Credentials
from rota.projections.live.experiment import Attempt, Experiment
from rota.projections.live.node import Node
from rota.projections.live.notifications import Notifications
from rota.projections.live.schedule import Schedule
from rota.projections.live.state import State
from rota.projections.live.storage import Storage
from rota.projections.live.timers import JobDelay, timers_of
from rota.projections.live.transitions import set_deferral
from rota.schemas.base import codec
from rota.schemas.journal.facts import Reservation
from rota.schemas.spec import sharing
from rota.schemas.spec.experiment import Shape
from rota.schemas.spec.policy import Policy, Token

VERSION = 9


class Snapshot(Struct, tag=f"state.v{VERSION}"):
    """The encoded form of `State`, without the indexes that `load` rebuilds."""

    timeline: str
    position: int
    now: float
    last_experiment: int
    experiments: list[Experiment]
    attempts: list[Attempt]
    nodes: list[Node]
    accounts: dict[str, Account]
    policies: dict[str, Policy]
    tokens: list[Token]
    revoked: dict[str, float]
    manifests: dict[str, str]
    reservations: list[Reservation]
    shapes: list[tuple[Shape, int]]
    commands: dict[str, float]
    forgotten_until: float
    finished: dict[int, float]
    recalled: dict[int, float]
    credentials: Credentials
    storage: Storage
    active_at: dict[str, float]
    removed_users: dict[str, float]
    schedules: dict[str, Schedule]
    notifications: Notifications


def dump(state: State) -> bytes:
    """Encode the state. The same facts always give the same bytes, which `rota audit` relies on."""
    return codec.encode(
        Snapshot(
            state.timeline,
            state.position,
            state.now,
            state.last_experiment,
            list(map(_stored, state.experiments.values())),
            list(state.attempts.values()),
            list(state.nodes.values()),
            state.accounts,
            state.policies,
            list(state.tokens.values()),
            state.revoked,
            state.manifests,
            state.reservations,
            list(state.shapes.items()),
            dict(state.commands),
            state.forgotten_until,
            dict(state.finished),
            state.recalled,
            state.credentials,
            state.storage,
            state.active_at,
            state.removed_users,
            state.schedules,
            state.notifications,
        )
    )


def _stored(experiment: Experiment) -> Experiment:
    """The experiment without repeats: each group holds its own spec, and that without its shared fields."""
    groups = experiment.groups
    if experiment.spec.shared:
        groups = {name: replace(each, spec=sharing.strip_group(each.spec)) for name, each in groups.items()}
    return replace(experiment, spec=replace(experiment.spec, groups={}), groups=groups)


def load(data: bytes) -> State:
    """Decode a state and rebuild its indexes. Raises `codec.Malformed` if it is damaged or of another version."""
    saved = codec.decode(data, Snapshot)
    state = State()
    state.timeline, state.position, state.now = saved.timeline, saved.position, saved.now
    state.last_experiment = saved.last_experiment
    state.experiments = {experiment.id: experiment for experiment in saved.experiments}
    state.attempts = {attempt.job: attempt for attempt in saved.attempts}
    state.nodes = {node.name: node for node in saved.nodes}
    state.accounts, state.policies = saved.accounts, saved.policies
    state.tokens, state.revoked = {token.hash: token for token in saved.tokens}, saved.revoked
    state.manifests, state.reservations = saved.manifests, saved.reservations
    state.credentials, state.storage = saved.credentials, saved.storage
    state.active_at, state.removed_users = saved.active_at, saved.removed_users
    state.schedules, state.notifications = saved.schedules, saved.notifications
    state.shapes = dict(saved.shapes)
    state.commands, state.forgotten_until = OrderedDict(saved.commands), saved.forgotten_until
    state.finished, state.recalled = OrderedDict(saved.finished), saved.recalled
    state.changed_nodes = dict.fromkeys(state.nodes)
    for node in saved.nodes:
        state.resources_in_use.update(node.resources)
    for experiment in saved.experiments:
        if experiment.outcome is None:
            dependants.add(state, experiment)
        specs = {name: group.spec for name, group in experiment.groups.items()}
        experiment.spec = sharing.expand(replace(experiment.spec, groups=specs))
        for group in experiment.groups.values():
            group.spec = experiment.spec.groups[group.name]
            state.queue.update(experiment, group)
            if group.deferral is not None:
                set_deferral(state, group, group.deferral)
            for index, until in group.deferred_until.items():
                state.timers.add(JobDelay(until, experiment.id, group.name, index))
    for node in saved.nodes:
        for timer in timers_of(node):
            state.timers.add(timer)
    return state
