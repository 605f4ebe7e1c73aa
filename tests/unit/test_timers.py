"""The queue of timers, and the fact that each type of timer causes."""

from typing import get_args

import pytest

from rota.projections.live.timers import (
    GroupDeferral,
    JobDelay,
    MaintenanceEnd,
    MaintenanceStart,
    Timer,
    TimerQueue,
)
from rota.scheduler.lifecycle.timers import fire
from rota.schemas.journal import facts

FIRED = {
    JobDelay(5.0, 1, "a", 3): facts.JobQueued(6.0, 1, "a", [(3, 4)]),
    GroupDeferral(5.0, 1, "a"): facts.GroupResumed(6.0, 1, "a"),
    MaintenanceStart(5.0, "n1"): facts.MaintenanceStarted(6.0, "n1", 5.0),
    MaintenanceEnd(5.0, "n1", 2.0): facts.MaintenanceEnded(6.0, "n1", 2.0),
}


def test_every_type_of_timer_causes_its_fact():
    assert {type(timer) for timer in FIRED} == set(get_args(Timer))
    assert {timer: fire(timer, 6.0) for timer in FIRED} == FIRED


def test_timers_of_all_types_come_due_in_one_order_however_they_were_added():
    ordered = [JobDelay(1.0, 2, "z", 0), GroupDeferral(2.0, 1, "a"), JobDelay(2.0, 1, "a", 0)]
    for added in (ordered, ordered[::-1]):
        queue = TimerQueue()
        for timer in added:
            queue.add(timer)
        assert (queue.next_due_at, queue.first_due(0.9)) == (1.0, None)
        for timer in ordered:
            assert queue.first_due(2.0) == timer
            queue.remove(timer)
        assert (len(queue), queue.next_due_at, queue.first_due(9.0)) == (0, None, None)


def test_a_timer_is_not_removed_for_one_of_another_type():
    queue = TimerQueue()
    queue.add(GroupDeferral(2.0, 1, "a"))
    with pytest.raises(ValueError, match="not in list"):
        queue.remove(JobDelay(2.0, 1, "a", -1))
