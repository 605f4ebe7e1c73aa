"""A group's position in the queue, computed from the state alone, since a gateway has no planner."""

from dataclasses import dataclass
from typing import NamedTuple

from rota.projections.live.experiment import Group
from rota.projections.live.queue import JobClass
from rota.projections.live.state import State
from rota.scheduler.planning.fair_share import FairShareQueue


class QueuePosition(NamedTuple):
    """How many jobs are ahead: of higher priority, of users or projects with a lower share, and submitted earlier."""

    higher: int = 0
    fairer: int = 0
    earlier: int = 0


@dataclass(slots=True)
class _Block:
    """One user's groups in one project at one priority, which are adjacent in fair-share order."""

    head: tuple[int, int]
    first: JobClass
    jobs: int = 0


def jobs_ahead(state: State, group: Group, now: float) -> QueuePosition:
    """Count the queued jobs ahead of the group that compete with it: GPU jobs for a GPU job, and CPU jobs otherwise."""
    mine = state.queue.job_class_of(group)
    if mine is None:
        return QueuePosition()
    blocks: dict[tuple[int, str, str], _Block] = {}
    my_head, gpus, pin = (group.experiment, group.order), mine.shape.gpus > 0, mine.shape.node
    own = blocks[mine.priority, mine.user, mine.project] = _Block(my_head, mine)
    for job_class, other in state.queue.members():
        key, head = (job_class.priority, job_class.user, job_class.project), (other.experiment, other.order)
        block = blocks.get(key)
        if block is None:
            block = blocks[key] = _Block(head, job_class)
        elif head < block.head:
            block.head, block.first = head, job_class
        competes = (job_class.shape.gpus > 0) == gpus and (pin is None or job_class.shape.node in (None, pin))
        if competes and (block is not own or head < my_head):
            block.jobs += other.jobs["queued"].size
    higher = fairer = 0
    for job_class in FairShareQueue(state, [block.first for block in blocks.values()], now).job_classes():
        if job_class is own.first:
            break
        jobs = blocks[job_class.priority, job_class.user, job_class.project].jobs
        if job_class.priority > mine.priority:
            higher += jobs
        else:
            fairer += jobs
    return QueuePosition(higher, fairer, own.jobs)
