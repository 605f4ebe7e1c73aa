"""The disk that each experiment's logs take, in this gateway's folder and in the blob store."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass

from rota.api.gateway import Gateway
from rota.api.readers.logs import archive_of


@dataclass(slots=True)
class LogUsage:
    """Bytes. A log that is archived is usually in both places."""

    local: int = 0
    archived: int = 0


async def measure(gateway: Gateway) -> dict[int, LogUsage]:
    """By experiment. It lists the blob store's packs of logs, and raises what the store raises."""
    usage: dict[int, LogUsage] = defaultdict(LogUsage)
    for pack in await asyncio.to_thread(archive_of(gateway).packs):
        usage[pack.experiment].archived += pack.size
    for (_, experiment), logs in gateway.output.folder.experiments.items():
        usage[experiment].local += logs.size
    return dict(usage)
