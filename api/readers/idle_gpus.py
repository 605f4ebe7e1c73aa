"""Report to the scheduler the attempts that `idle_gpu_timeout` should warn or stop.

Every gateway does this. The scheduler judges each report against its own state, so a second one changes nothing.
"""

import asyncio
import logging
import secrets
import time

from rota.api.gateway import Gateway
from rota.api.ingest.idle_time import IdleTime
from rota.api.ingest.notify import subscribed
from rota.api.problems import Problem
from rota.projections.live.state import State
from rota.scheduler.lifecycle import idle_gpus
from rota.schemas.messages.commands import ReportGpuUse
from rota.schemas.spec.policy import Actor

log = logging.getLogger(__name__)

ACTOR = Actor("rota", "admin")
CHECK_SECONDS = 1.0
CHECK_REST = 50
"""After a check, wait at least this many times as long, so that a large cluster takes a bounded share of the loop."""
RETRY_SECONDS = 10.0
"""The pause after a round of reports that all changed nothing, since each adds a fact to the journal."""
MAX_REPORTS_A_CHECK = 100


async def watch(gateway: Gateway) -> None:
    idle_time = IdleTime()
    with subscribed(gateway.readings.sample_listeners, idle_time.add):
        while True:
            began_at = time.monotonic()
            reports = due_reports(gateway.state, idle_time, time.time())
            pause = max(CHECK_SECONDS, CHECK_REST * (time.monotonic() - began_at))
            if reports and not any(await asyncio.gather(*(_send(gateway, each) for each in reports))):
                pause = max(pause, RETRY_SECONDS)
            await asyncio.sleep(pause)


def due_reports(state: State, idle_time: IdleTime, now: float) -> list[ReportGpuUse]:
    """The reports on which the scheduler would act. It also updates which attempts are watched."""
    watched = [
        attempt
        for attempt in state.attempts.values()
        if attempt.shape.gpus or attempt.shape.max_gpus
        if attempt.state == "running" and (attempt.idle_warning or any(idle_gpus.timeouts(state, attempt)))
    ]
    idle_time.watch(watched, now)
    demand, reports = idle_gpus.Demand(state, now), []
    for attempt in watched:
        report = idle_time.report(attempt, now)
        if (report.idle or attempt.idle_warning) and idle_gpus.judge(state, attempt, report, demand, now):
            reports.append(report)
    return reports[:MAX_REPORTS_A_CHECK]


async def _send(gateway: Gateway, report: ReportGpuUse) -> bool:
    """Whether the scheduler acted on the report."""
    envelope = gateway.commands.envelope(secrets.token_hex(12), ACTOR)
    try:
        done = await gateway.commands.send_unmetered(envelope, envelope.pack(report))
    except Problem as problem:
        log.warning("The idle GPUs of %s could not be reported: %s", report.job, problem.detail)
        return False
    return bool(done.outcome.changed)
