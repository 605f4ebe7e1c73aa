"""How many queued jobs come before a group, for a reader that has no planner to ask."""

from dataclasses import dataclass
from typing import NamedTuple

from rota.projections.live.experiment import Group
from rota.projections.live.queue import Lane
from rota.projections.live.state import State
from rota.scheduler.planning.fair_share import Order


class Ahead(NamedTuple):
    higher: int = 0
    fairer: int = 0
    earlier: int = 0


@dataclass(slots=True)
class _Block:
    """One user's groups in one project at one priority. They stand together in the order."""

    head: tuple[int, int]
    first: Lane
    jobs: int = 0


def jobs_ahead(state: State, group: Group, now: float) -> Ahead:
    """Of those that want the same kind of room, by why they come first."""
    mine = state.queue.lane_of(group)
    if mine is None:
        return Ahead()
    blocks: dict[tuple[int, str, str], _Block] = {}
    my_head, gpus, pin = (group.experiment, group.order), mine.shape.gpus > 0, mine.shape.node
    own = blocks[mine.priority, mine.user, mine.project] = _Block(my_head, mine)
    for lane, other in state.queue.members():
        key, head = (lane.priority, lane.user, lane.project), (other.experiment, other.order)
        block = blocks.get(key)
        if block is None:
            block = blocks[key] = _Block(head, lane)
        elif head < block.head:
            block.head, block.first = head, lane
        competes = (lane.shape.gpus > 0) == gpus and (pin is None or lane.shape.node in (None, pin))
        if competes and (block is not own or head < my_head):
            block.jobs += other.jobs["queued"].size
    higher = fairer = 0
    for lane in Order(state, [block.first for block in blocks.values()], now).lanes():
        if lane is own.first:
            break
        jobs = blocks[lane.priority, lane.user, lane.project].jobs
        if lane.priority > mine.priority:
            higher += jobs
        else:
            fairer += jobs
    return Ahead(higher, fairer, own.jobs)
