"""Ends a processor that has stopped receiving its inputs, so that its supervisor restarts it.

Faust can crash without ending the process, or stay in a rebalance for ever without crashing.
"""

import asyncio
from typing import NoReturn

from rota.schemas.base.errors import FAILED, ReportableError
from rota.streams.apps.adapter import App
from rota.streams.health import Health
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaUnreachable
from rota.streams.kafka.topics import REPORTS

STALL_TIMEOUT_SECONDS = 30
_PROBE_KAFKA_AFTER_SECONDS = 10
_AGAIN = "start the processor again"


class ProcessorFailed(ReportableError):
    """The processor cannot start or go on. The message gives the cause and the fix."""

    exit_status = FAILED


def has_assignment(app: App) -> bool:
    return app.rebalancing_count > 0 and not app.rebalancing


async def watch(apps: list[App], health: Health, admin: Admin) -> NoReturn:
    """Raise ProcessorFailed when a Faust app crashes or stalls.

    Stalls are timed in iterations of this loop, and only while Kafka answers, so that a suspended process or a Kafka
    outage does not count as one.
    """
    stalled_s, session_s = 0, round(apps[0].conf.broker_session_timeout)
    stall_limit_s = max(
        STALL_TIMEOUT_SECONDS, session_s + 5
    )  # a rebalance may wait out a dead member's session
    while True:
        await asyncio.sleep(1)
        for app in apps:
            if app.started and app.was_refused_its_session_timeout:
                raise ProcessorFailed(
                    f"Kafka refuses a session timeout of {session_s} s; set failover_seconds to at least its "
                    "group.min.session.timeout.ms, or lower that."
                )
            if app.crashed:
                raise ProcessorFailed(
                    f"The Faust app {app.conf.id} crashed ({app.crash_reason!r}); {_AGAIN}."
                )
        if health.unheard_ticks > STALL_TIMEOUT_SECONDS:
            raise ProcessorFailed(
                f"The leader has not read its own ticks for {STALL_TIMEOUT_SECONDS} s; {_AGAIN}."
            )
        stall = _stall(apps, health)
        stalled_s = stalled_s + 1 if stall else 0
        if stalled_s > _PROBE_KAFKA_AFTER_SECONDS and not await asyncio.to_thread(_kafka_answers, admin):
            stalled_s = 0
        if stalled_s > stall_limit_s:
            raise ProcessorFailed(f"{stall} for {stall_limit_s} s; {_AGAIN}.")


def _stall(apps: list[App], health: Health) -> str | None:
    """What the processor is waiting for, if that should take only moments."""
    if not all(map(has_assignment, apps)):
        return "Faust has not got its partitions"
    if health.assigned and health.caught_up and not health.leading:
        return "The processor has held the input partitions without leading"
    return None


def _kafka_answers(admin: Admin) -> bool:
    try:
        admin.end_offsets(REPORTS)
    except KafkaUnreachable:
        return False
    return True
