"""`rota gc`, and the same work on a timer: expire outputs, collect blobs, and have the nodes drop their caches."""

import asyncio
import logging
import random
import secrets
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.problems import Problem
from rota.api.queries import expiry
from rota.api.readers import node_disks
from rota.api.storage import lifetimes, whole_history
from rota.api.storage.collector import Collection
from rota.api.stores import blob_records
from rota.scheduler.commands.files import expiry_obstacle
from rota.schemas.base.units import format_size
from rota.schemas.http.storage import Collected, Freed
from rota.schemas.messages.file_operations import RemoveFiles, RemoveOutputs
from rota.schemas.spec.policy import Actor

log = logging.getLogger(__name__)

ACTOR = Actor("rota", "admin")
"""Who expires outputs in the journal, when nobody ran `rota gc`."""
CHECK_SECONDS = 60.0
DELETION_SECONDS = 20.0
"""How long `rota gc` waits for the nodes to delete what has been removed or has expired."""
EXPIRED_AT_ONCE = 16
MAX_NOTES = 50

_locks: "WeakKeyDictionary[Gateway, asyncio.Lock]" = WeakKeyDictionary()


async def collect(
    gateway: Gateway, actor: Actor, older_than_s: float, dry_run: bool, on_nodes: bool
) -> Collected:
    report = Collected(dry_run)
    async with _locks.setdefault(gateway, asyncio.Lock()):
        await whole_history.catch_up(gateway)
        await _expire(gateway, actor, report)
        await Collection(gateway, older_than_s, report).run()
        if on_nodes:
            await _collect_on_nodes(gateway, actor, older_than_s, report)
    report.size = sum(each.size for each in report.freed)
    if (more := len(report.notes) - MAX_NOTES) > 0:
        report.notes[MAX_NOTES:] = [f"And {more:,} more like these."]
    return report


async def _expire(gateway: Gateway, actor: Actor, report: Collected) -> None:
    pending, sizes = iter(await whole_history.query(gateway, expiry.all_due)), []

    async def work() -> None:
        for number, size in pending:
            await asyncio.sleep(0)
            # The command is made from the live state, which the worker's may trail by long.
            if (action := expiry.due(gateway.present(), number)) is None:
                continue
            if obstacle := expiry_obstacle(gateway.state, action):
                report.notes.append(obstacle)
                continue
            if not report.dry_run:
                envelope = gateway.commands.envelope(secrets.token_hex(12), actor)
                try:
                    await gateway.commands.send(envelope, envelope.pack(action))
                except Problem as problem:
                    report.notes.append(problem.detail)
                    if problem.status == 409:
                        continue
                    return
            report.expired.append(number)
            sizes.append(size)

    await asyncio.gather(*(work() for _ in range(EXPIRED_AT_ONCE)))
    report.expired.sort()
    report.notes = list(dict.fromkeys(report.notes))
    report.freed.append(Freed("expired outputs", sum(sizes), len(sizes)))


async def _collect_on_nodes(gateway: Gateway, actor: Actor, older_than_s: float, report: Collected) -> None:
    with suppress(TimeoutError), gateway.changes.watch(notify.ANY_FACT) as event:
        async with asyncio.timeout(DELETION_SECONDS):
            while _is_deleting(gateway):
                await notify.changed(event)
    answers = await node_disks.collect(gateway, actor, older_than_s, report.dry_run)
    dropped = answers.nodes.values()
    report.freed += [
        Freed("environments", sum(each.environments + each.package_cache for each in dropped)),
        Freed("unpacked code", sum(each.code for each in dropped)),
        Freed("copies of inputs", sum(each.inputs for each in dropped)),
        Freed("unfinished transfers", sum(each.leftovers for each in dropped)),
    ]
    report.notes += answers.missing.values()
    report.notes += (f"{node}: {error}" for node, each in answers.nodes.items() for error in each.errors)


def _is_deleting(gateway: Gateway) -> bool:
    heard = (node for node in gateway.state.nodes.values() if node.contact == "heard")
    return any(
        isinstance(each, RemoveFiles | RemoveOutputs) for node in heard for each in node.errands.values()
    )


async def run(gateway: Gateway) -> None:
    """Collect every `gc_minutes`. The time of the last run is in the store, so restarts neither skip nor repeat one."""
    blobs, period_s = gateway.blobs, gateway.settings.gc_minutes * 60
    recorded_at = float("-inf")
    while True:
        try:
            if time.monotonic() - recorded_at > lifetimes.HOUR:
                await asyncio.to_thread(blob_records.record_cluster, blobs, gateway.state.timeline)
                recorded_at = time.monotonic()
            last = await asyncio.to_thread(blob_records.last_collection, blobs)
            if last is None or 0 < period_s <= abs(time.time() - last):
                await asyncio.to_thread(blob_records.record_collection, blobs)
                if last is not None:
                    _log(await collect(gateway, ACTOR, lifetimes.DAY, dry_run=False, on_nodes=False))
        except Problem as problem:
            log.warning("Garbage was not collected. %s", problem.detail)
        except Exception as error:  # the store's client has errors of its own, and none may stop the gateway
            log.warning("Garbage was not collected from %s: %r", blobs.url, error)
        await asyncio.sleep(min(CHECK_SECONDS, period_s or CHECK_SECONDS) * random.uniform(0.5, 1.0))


def _log(report: Collected) -> None:
    if report.size or report.expired:
        log.info(
            "Collected %s; outputs of %d experiments expired.", format_size(report.size), len(report.expired)
        )
    for note in report.notes:
        log.info("Garbage collection: %s", note)
