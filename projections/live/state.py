"""The live state: what the journal's facts add up to. Only `apply` changes it."""

from collections import OrderedDict

from rota.projections.live.account import Account
from rota.projections.live.experiment import Attempt, Experiment, Group
from rota.projections.live.node import Node
from rota.projections.live.queue import Queue
from rota.projections.live.timers import TimerQueue
from rota.schemas.base.ids import Ref
from rota.schemas.journal.facts import Reservation
from rota.schemas.messages.orders import Order
from rota.schemas.spec.experiment import Shape
from rota.schemas.spec.policy import Policy, Token

REMEMBERED_COMMANDS = 50_000
REMEMBERED_SHAPES = 1024


class BrokenInvariant(Exception):
    """The state contradicts itself, or a fact cannot follow from it."""


class State:
    def __init__(self) -> None:
        self.timeline = ""
        self.position = 0
        self.now = 0.0
        """The time of the last fact."""
        self.last_experiment = 0
        self.experiments: dict[int, Experiment] = {}
        self.attempts: dict[str, Attempt] = {}
        """Those under way, by the job's reference. So a job has at most one."""
        self.nodes: dict[str, Node] = {}
        self.accounts: dict[str, Account] = {}
        """By policy scope, for each user and project that has submitted."""
        self.policies: dict[str, Policy] = {}
        self.tokens: dict[str, Token] = {}
        """By hash."""
        self.revoked: dict[str, float] = {}
        """When each revoked token's hash was revoked. It can never be created again."""
        self.manifests: dict[str, str] = {}
        """The blob that lists each project's synced folders."""
        self.reservations: list[Reservation] = []
        self.shapes: dict[Shape, int] = {}
        """How many jobs of each shape were submitted; the shape seen longest ago is first."""
        self.commands: OrderedDict[str, float] = OrderedDict()
        """When each remembered command was decided, oldest first."""
        self.forgotten_until = -1.0
        """The time of the last command that is no longer remembered."""
        self.finished: OrderedDict[int, float] = OrderedDict()
        """When each finished experiment ended or was recalled, oldest first."""
        self.recalled: dict[int, float] = {}
        """When each experiment that came back from the archive last did so."""

        # Indexes, which a snapshot leaves out.
        self.queue = Queue()
        self.timers = TimerQueue()
        self.awaiting_nodes: dict[tuple[int, str], Group] = {}
        """The groups that are deferred until a node is back."""
        self.followers: dict[int, dict[Ref, dict[int, None]]] = {}
        """By experiment and reference into it, the unfinished experiments that come after that."""
        self.changed_dependencies: dict[Ref, None] = {}
        """Those references that may have ended, or been retried, since the scheduler last emptied this."""
        self.changed_nodes: dict[str, None] = {}
        """Nodes whose room, state or existence changed since the planner last emptied this."""
        self.changed_accounts: dict[str, None] = {}
        """The same for the scopes whose holdings changed."""
        self.unheard: set[str] = set()
        """Nodes that have not yet answered this leader, or were lost and have not yet sent all their reports.

        They get no work, though the journal calls them ready.
        """
        self.issued: list[tuple[str, Order]] | None = None
        """The leader sets a list here to collect orders, each with its node. Other readers only count them."""

    def group_of(self, attempt: Attempt) -> Group:
        return self.experiments[attempt.experiment].groups[attempt.group]
