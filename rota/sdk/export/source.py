"""Fetching an export's rows from the gateways."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import msgspec

from rota.schemas.base import codec
from rota.schemas.http.export import MAX_FACTS, JournalChunk, JournalCursor, Plan, SeriesChunk, SeriesRequest
from rota.sdk.errors import Unreachable
from rota.sdk.transport import Transport, with_query

T = TypeVar("T")

REQUESTS_AT_ONCE = 2
"""The gateway makes rows while the client writes them. It has a third worker for other users."""
TRIES = 3
"""How often an answer is asked for if it breaks off. The transport retries only until an answer begins."""


def plan(http: Transport, since: str | None, cursor: JournalCursor) -> Plan:
    read = {"position": cursor.last_read, "timeline": cursor.timeline} if cursor.timeline else {}
    return http.call("GET", "/v1/export", Plan, since=since, **read)


def journal_chunks(http: Transport, plan: Plan, cursor: JournalCursor) -> Iterator[JournalChunk]:
    """The rows from a cursor up to the plan's position, in order."""

    def fetch(first: int, jobs: int, last: int) -> bytes:
        query = {"timeline": plan.timeline, "first": first, "jobs": jobs, "last": last}
        return _fetch(http, "GET", with_query("/v1/export/journal", query), None)

    ranges = (
        (first, cursor.jobs * (first == cursor.position), min(plan.position, first + MAX_FACTS - 1))
        for first in range(cursor.position, plan.position + 1, MAX_FACTS)
    )
    threads = ThreadPoolExecutor(REQUESTS_AT_ONCE, "export")
    try:
        requests = ((threads.submit(fetch, *each), each[2]) for each in ranges)
        pending = deque(islice(requests, REQUESTS_AT_ONCE + 1))
        while pending:
            answer, last = pending.popleft()
            chunk = _decode(answer.result(), JournalChunk)
            pending.extend(islice(requests, 1))
            yield chunk
            while chunk.cursor.position <= last:
                chunk = _decode(fetch(chunk.cursor.position, chunk.cursor.jobs, last), JournalChunk)
                yield chunk
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def series_chunks(http: Transport, table: str, request: SeriesRequest) -> Iterator[SeriesChunk]:
    while True:
        chunk = _decode(_fetch(http, "POST", f"/v1/export/{table}", codec.encode(request)), SeriesChunk)
        yield chunk
        if not chunk.more:
            return
        request = SeriesRequest(request.timeline, chunk.cursor, request.since)


def _fetch(http: Transport, method: str, target: str, body: bytes | None) -> bytes:
    tries = 0
    while True:
        began, tries = False, tries + 1
        try:
            with http.open(method, target, body) as response:
                began = True
                return response.read()
        except Unreachable:
            if not began or tries == TRIES:
                raise


def _decode(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise Unreachable(
            f"The gateway's answer makes no sense ({error}); check that it is Rota's."
        ) from None
