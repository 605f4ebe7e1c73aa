"""Publish a seal of the journal every `seal_minutes`, unless nothing has happened since the last.

A worker process hashes the journal as Kafka holds it, from the first fact, so the last seal is checked each time too.
"""

import asyncio
import logging
import random
import sqlite3
import time
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rota.api.gateway import Gateway
from rota.api.ingest.recorder import KEYED
from rota.api.problems import Problem
from rota.api.queries import stored_facts
from rota.api.queries.audit import seal_journal
from rota.api.stores.history import HistoryStore
from rota.projections.journal import DamagedJournal
from rota.schemas.base.seals import Seal
from rota.schemas.journal.facts import CommandDone, DeliveryFact, Fact, JournalSealed
from rota.schemas.messages.commands import PublishSeal
from rota.schemas.spec.policy import Actor
from rota.streams.kafka.errors import KafkaProblem

log = logging.getLogger(__name__)

ACTOR = Actor("rota", "admin")
CHECK_SECONDS = 60.0
PAUSE_PER_SECOND_WORKED = 10
"""However short the interval, hashing a long journal takes at most about a tenth of the time."""
MAX_QUIET_FACTS = 1000


class Published(NamedTuple):
    """The last published seal, with its fact's own position and time."""

    position: int
    at: float
    seal: Seal | None


async def run(gateway: Gateway) -> None:
    """The time of the last seal is in the journal, so restarts and other gateways neither skip nor repeat one."""
    period_s = gateway.settings.seal_minutes * 60
    last = Published(0, gateway.recorder.history.started_at or 0.0, None)
    searched = 0
    while period_s:
        await asyncio.sleep(min(CHECK_SECONDS, period_s) * random.uniform(0.5, 1.0))
        if time.time() < last.at + period_s or gateway.follower.broken:
            continue
        began = time.monotonic()
        try:
            path, end = gateway.history_path(), gateway.state.position
            newer = await asyncio.to_thread(last_published, path, searched + 1, end)
            last, searched = newer or last, end
            if time.time() >= last.at + period_s and has_news(gateway.recorder.store(), last):
                await _publish(gateway, last)
        except DamagedJournal as error:
            log.error("No seal was published. %s", error)
            last = last._replace(at=time.time())
        except (Problem, KafkaProblem, sqlite3.Error) as error:
            log.warning("No seal was published. %s", error)
        await asyncio.sleep(min(period_s, time.monotonic() - began) * PAUSE_PER_SECOND_WORKED)


async def _publish(gateway: Gateway, last: Published) -> None:
    async with gateway.auditing:
        seal = await gateway.workers.run(seal_journal, gateway.kafka, last.seal)
    # Gateways that found the same seal due send the same id, so only one is published. The hour in the id lets a
    # refused command be tried again.
    name = f"{KEYED}seal-{gateway.state.timeline}-{last.position}-{int(time.time() // 3600)}"
    envelope = gateway.commands.envelope(name, ACTOR)
    await gateway.commands.send(envelope, envelope.pack(PublishSeal(str(seal))))


def last_published(path: Path, first: int, last: int) -> Published | None:
    """The last seal that was published between two positions, by a gateway's history database."""
    with closing(HistoryStore.reading(path)) as store:
        for position, fact in (
            stored_facts.search(store, [JournalSealed], last, first) if first <= last else ()
        ):
            with suppress(ValueError):
                if isinstance(fact, JournalSealed):
                    return Published(position, fact.at, Seal.parse(fact.seal))
    return None


def has_news(store: HistoryStore, last: Published) -> bool:
    """Whether a fact that the last seal does not cover is anything but the publishing and delivery of that seal."""
    if last.seal is None:
        return True
    uncovered = [fact for _, fact in islice(store.facts(last.seal.position + 1), MAX_QUIET_FACTS)]
    return len(uncovered) == MAX_QUIET_FACTS or not all(map(_is_about_sealing, uncovered))


def _is_about_sealing(fact: Fact) -> bool:
    if isinstance(fact, CommandDone):
        return fact.action in ("publish_seal", "start_delivery", "finish_delivery")
    return isinstance(fact, JournalSealed | DeliveryFact)
