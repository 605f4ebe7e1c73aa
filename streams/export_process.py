"""Keeps the exporter running while this processor leads.

The exporter is a separate process with its own state, so that events and snapshots cost the leader no time.
"""

import asyncio
import logging
import os
import sys
from asyncio.subprocess import PIPE
from typing import NoReturn

from rota.config.kafka import KafkaSettings
from rota.config.load import to_environment
from rota.config.processor import ProcessorSettings
from rota.streams.health import Health

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0
GRACE_CHECKS = 3
"""The exporter survives this many checks without leadership, so that a brief rebalance does not restart it."""
RESTART_SECONDS = 5.0


async def keep_exporting(kafka: KafkaSettings, settings: ProcessorSettings, health: Health) -> NoReturn:
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        if health.leading and (status := await _export_while_leading(kafka, settings, health)):
            log.warning(
                "The exporter ended with status %d; starting another in %g s", status, RESTART_SECONDS
            )
            await asyncio.sleep(RESTART_SECONDS)


async def _export_while_leading(
    kafka: KafkaSettings, settings: ProcessorSettings, health: Health
) -> int | None:
    """Run the exporter until leadership is lost. Returns its exit status if it exited first, or else None."""
    command = (sys.executable, "-P", "-m", "rota.streams.export")
    environment = os.environ | to_environment(kafka, settings)
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, env=environment)
    progress = asyncio.create_task(_read_progress(process, health))
    try:
        missed = 0
        while process.returncode is None and missed < GRACE_CHECKS:
            await asyncio.sleep(CHECK_SECONDS)
            missed = 0 if health.leading else missed + 1
        return process.returncode
    finally:
        progress.cancel()
        if process.returncode is None:
            process.kill()  # safe: events after its checkpoint are exported again
        await process.wait()


async def _read_progress(process: asyncio.subprocess.Process, health: Health) -> None:
    if process.stdout is not None:
        async for line in process.stdout:
            health.exported = int(line)
