"""The live state: what the journal's facts add up to. Only `apply` changes it."""

from collections import Counter, OrderedDict

from rota.projections.live.account import Account
from rota.projections.live.credentials import Credentials
from rota.projections.live.experiment import Attempt, Experiment, Group
from rota.projections.live.node import Node
from rota.projections.live.notifications import Notifications
from rota.projections.live.queue import Queue
from rota.projections.live.schedule import Schedule
from rota.projections.live.storage import Storage
from rota.projections.live.timers import TimerQueue
from rota.schemas.base.ids import Ref
from rota.schemas.journal.facts import Reservation
from rota.schemas.messages.orders import Order
from rota.schemas.spec.experiment import Shape
from rota.schemas.spec.policy import CLUSTER, Policy, Token

REMEMBERED_COMMANDS = 50_000
REMEMBERED_SHAPES = 1024


class BrokenInvariant(Exception):
    """The state contradicts itself, or a fact cannot follow from it."""


class State:
    """The cluster as of one journal position: experiments, attempts, nodes, accounts, policies and tokens."""

    def __init__(self) -> None:
        self.timeline = ""
        self.position = 0
        self.now = 0.0
        """The time of the last fact."""
        self.last_experiment = 0
        self.experiments: dict[int, Experiment] = {}
        self.attempts: dict[str, Attempt] = {}
        """The running attempts, keyed by the job's reference, so a job has at most one."""
        self.nodes: dict[str, Node] = {}
        self.accounts: dict[str, Account] = {}
        """An account for each user and project that has submitted, keyed by policy scope, such as `user:ada`."""
        self.policies: dict[str, Policy] = {}
        self.tokens: dict[str, Token] = {}
        """The valid access tokens, by hash."""
        self.revoked: dict[str, float] = {}
        """When each revoked token's hash was revoked. It can never be created again."""
        self.active_at: dict[str, float] = {}
        """When each user's last command was decided."""
        self.removed_users: dict[str, float] = {}
        """When each removed user was removed. A new token for them undoes it."""
        self.schedules: dict[str, Schedule] = {}
        """By `USER/NAME`."""
        self.notifications = Notifications()
        self.credentials = Credentials()
        self.storage = Storage()
        self.manifests: dict[str, str] = {}
        """The blob that lists each project's synced folders."""
        self.reservations: list[Reservation] = []
        self.shapes: dict[Shape, int] = {}
        """How many jobs of each shape were submitted; the shape seen longest ago is first."""
        self.commands: OrderedDict[str, float] = OrderedDict()
        """When each recent command was decided, by id and oldest first. It lets a resent command be recognised."""
        self.forgotten_until = -1.0
        """When the newest command dropped from `commands` was decided. A command as old as that may be a duplicate."""
        self.finished: OrderedDict[int, float] = OrderedDict()
        """When each finished experiment ended or was recalled, oldest first."""
        self.recalled: dict[int, float] = {}
        """When each experiment was last recalled from the archive."""

        # Indexes, which a snapshot leaves out.
        self.queue = Queue()
        self.timers = TimerQueue()
        self.resources_in_use: Counter[str] = Counter()
        """The allocated amount of each countable resource, over all nodes."""
        self.schedules_changed = True
        """Whether a schedule has changed since the scheduler last cleared this."""
        self.awaiting_nodes: dict[tuple[int, str], Group] = {}
        """The groups that are deferred until a node is back."""
        self.dependants: dict[int, dict[Ref, dict[int, None]]] = {}
        """The unfinished experiments that wait `after` each reference, keyed by the experiment referred to."""
        self.changed_dependencies: dict[Ref, None] = {}
        """The `after` references that may have ended or been retried since the scheduler last cleared this."""
        self.changed_nodes: dict[str, None] = {}
        """Nodes whose free resources, state or existence changed since the planner last cleared this."""
        self.changed_accounts: dict[str, None] = {}
        """Scopes whose allocation changed since the planner last cleared this."""
        self.unheard: set[str] = set()
        """Nodes that have not yet answered this leader, or were lost and have not yet sent all their reports.

        They get no work, though the journal calls them ready.
        """
        self.issued: list[tuple[str, Order]] | None = None
        """The leader sets a list here to collect orders, each with its node. Other readers only count them."""

    @property
    def cluster_resources(self) -> dict[str, int]:
        """The countable resources that the policy gives to the whole cluster."""
        return (policy.resources if (policy := self.policies.get(CLUSTER)) else None) or {}

    def group_of(self, attempt: Attempt) -> Group:
        return self.experiments[attempt.experiment].groups[attempt.group]
