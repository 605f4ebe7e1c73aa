"""The groups that have a job to place, kept so that a pass never walks the whole queue."""

from collections.abc import Collection

from msgspec import Struct
from sortedcontainers import SortedDict

from rota.projections.live.experiment import Experiment, Group
from rota.schemas.spec.experiment import Shape


class Lane(Struct, frozen=True, cache_hash=True, gc=False):
    """Jobs that only their submission tells apart: if the first cannot start, none can."""

    priority: int
    user: str
    project: str
    shape: Shape
    time_limit: float | None
    estimate: float | None
    preemptible: bool


class Queue:
    def __init__(self) -> None:
        self.lanes: dict[Lane, SortedDict[tuple[int, int], Group]] = {}
        """No lane is empty. Its groups are keyed by experiment and place in the file."""
        self.changed_lanes: dict[Lane, None] = {}
        """Existing lanes that gained or lost a group since the planner last emptied this."""
        self._members: dict[tuple[int, int], tuple[Lane, Group]] = {}

    def first(self, lane: Lane) -> Group:
        return self.lanes[lane].peekitem(0)[1]

    def lane_of(self, group: Group) -> Lane | None:
        member = self._members.get((group.experiment, group.order))
        return None if member is None else member[0]

    def members(self) -> Collection[tuple[Lane, Group]]:
        """Every group with its lane, in no set order."""
        return self._members.values()

    def update(self, experiment: Experiment, group: Group) -> None:
        """Call after any change to what a group has queued or placed, or to its experiment's hold."""
        wanted = experiment.held is None and group.is_placeable
        key = (group.experiment, group.order)
        if wanted == (key in self._members):
            return
        if not wanted:
            self.remove(group)
            return
        spec = group.spec
        lane = Lane(
            group.priority,
            experiment.user,
            experiment.spec.project,
            group.shape,
            group.longest_time_limit,
            spec.estimate,
            spec.preemptible,
        )
        if lane not in self.lanes:
            self.lanes[lane] = SortedDict()
        self.lanes[lane][key] = group
        self._members[key] = lane, group
        self._note(lane)

    def remove(self, group: Group) -> None:
        key = (group.experiment, group.order)
        if key not in self._members:
            return
        lane, _ = self._members.pop(key)
        del self.lanes[lane][key]
        if not self.lanes[lane]:
            del self.lanes[lane]
        self._note(lane)

    def _note(self, lane: Lane) -> None:
        # A reader has no planner to empty it, so lanes that have gone must not pile up here.
        if lane in self.lanes:
            self.changed_lanes[lane] = None
        else:
            self.changed_lanes.pop(lane, None)
