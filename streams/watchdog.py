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
    rebalancing_s = 0
    while True:
        await asyncio.sleep(1)
        for app in apps:
            if app.crashed:
                raise ProcessorFailed(
                    f"The Faust app {app.conf.id} crashed ({app.crash_reason!r}); {_AGAIN}."
                )
        if health.unheard_ticks > STALL_TIMEOUT_SECONDS:
            raise ProcessorFailed(
                f"The leader has not read its own ticks for {STALL_TIMEOUT_SECONDS} s; {_AGAIN}."
            )
        rebalancing_s = 0 if all(map(has_assignment, apps)) else rebalancing_s + 1
        if rebalancing_s > _PROBE_KAFKA_AFTER_SECONDS and not await asyncio.to_thread(_kafka_answers, admin):
            rebalancing_s = 0
        if rebalancing_s > STALL_TIMEOUT_SECONDS:
            raise ProcessorFailed(
                f"Faust has not got its partitions for {STALL_TIMEOUT_SECONDS} s; {_AGAIN}."
            )


def _kafka_answers(admin: Admin) -> bool:
    try:
        admin.end_offsets(REPORTS)
    except KafkaUnreachable:
        return False
    return True
