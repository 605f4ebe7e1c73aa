"""Keep the exporter running while this processor leads.

It is a process of its own, with its own state, so that neither events nor snapshots take the leader's time.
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
"""A rebalance takes the lead away for a moment, which should not cost a new process."""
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
    """The exporter's status, if it ended by itself."""
    command = (sys.executable, "-P", "-m", "rota.streams.export")
    environment = os.environ | to_environment(kafka, settings)
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, env=environment)
    progress = asyncio.create_task(_note_progress(process, health))
    try:
        missed = 0
        while process.returncode is None and missed < GRACE_CHECKS:
            await asyncio.sleep(CHECK_SECONDS)
            missed = 0 if health.leading else missed + 1
        return process.returncode
    finally:
        progress.cancel()
        if process.returncode is None:
            process.kill()  # it may stop anywhere: what it has not marked is exported again
        await process.wait()


async def _note_progress(process: asyncio.subprocess.Process, health: Health) -> None:
    if process.stdout is not None:
        async for line in process.stdout:
            health.exported = int(line)
