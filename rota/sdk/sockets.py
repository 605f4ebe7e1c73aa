"""WebSocket streams that reconnect and resume when the connection drops."""

import base64
from collections.abc import Callable, Iterator
from contextlib import suppress
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, NamedTuple

from rota.schemas import views
from rota.schemas.base import codec
from rota.sdk.addresses import ref_path
from rota.sdk.errors import Refused, RotaError, Unreachable
from rota.sdk.failures import needs_tls, unreachable
from rota.sdk.tls_socket import WriteFirstSocket
from rota.sdk.transport import CONNECT_SECONDS, Query, Transport, refusal, with_query

if TYPE_CHECKING:
    from threading import Event

MAX_MESSAGE_BYTES = 256 * 1024 * 1024
STOP_CHECK_SECONDS = 0.5
_POLICY_VIOLATION = 1008

Message = dict[str, Any]


class Output(NamedTuple):
    """A chunk of one rank's output, with its byte offset in that rank's log."""

    job: str
    attempt: int
    rank: int
    offset: int
    data: bytes


def messages(
    http: Transport, path: str, query: Callable[[], Query], stop: "Event | None" = None
) -> Iterator[Message]:
    """Yield a WebSocket's messages until one of type `end`, or `stop`. `query` is called again for each reconnect."""
    from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
    from websockets.sync.client import connect

    tries = http.tries()
    problem: RotaError = Unreachable()
    while url := next(tries, None):
        connected, tls = False, http.tls if url.startswith("https") else None
        if tls:
            tls.sslsocket_class = WriteFirstSocket
        try:
            with connect(
                "ws" + url.removeprefix("http") + with_query(path, query()),
                ssl=tls,
                additional_headers={"Authorization": f"Bearer {http.login.token}"},
                proxy=None,
                compression=None,
                open_timeout=3 * CONNECT_SECONDS,
                close_timeout=1,
                max_size=MAX_MESSAGE_BYTES,
            ) as socket:
                http.reached = connected = True
                while not (stop and stop.is_set()):
                    try:
                        message = codec.parse(socket.recv(STOP_CHECK_SECONDS if stop else None))
                    except TimeoutError:
                        continue
                    if message.get("type") == "end":
                        break
                    yield message
                return
        except InvalidStatus as error:
            problem = refusal(error.response.status_code, bytes(error.response.body), url)
            if error.response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
                # The caller has too many sockets open. Waiting for one to close would look like a hang.
                problem = Refused(str(problem), error.response.status_code)
        except ConnectionClosed as error:
            if error.rcvd and (error.rcvd.code == _POLICY_VIOLATION or 4400 <= error.rcvd.code < 4500):
                raise Refused(error.rcvd.reason or "The gateway closed the stream.", 403) from None
            problem = unreachable(url, error)
        except (OSError, WebSocketException) as error:
            problem = (not http.reached and needs_tls(url, error.__cause__ or error)) or unreachable(
                url, error
            )
        if isinstance(problem, Refused):
            break
        if connected:
            tries = http.tries(after_pause=True)
    raise problem


def follow_events(
    http: Transport, first: int, filters: Query, stop: "Event | None" = None
) -> Iterator[views.Event]:
    """Stream events from the journal position `first`, without gaps or repeats across reconnects."""
    query = {**filters, "from": first}
    for message in messages(http, "/v1/ws/events", lambda: query, stop):
        event = codec.from_document(message, views.Event)
        query["from"] = int(event.sequence) + 1
        yield event


def follow_output(http: Transport, path: str, query: Query) -> Iterator[Output]:
    """Stream jobs' output without gaps or repeats.

    After a reconnect the gateway resends each job's last attempt from the start, so bytes already yielded are
    skipped.
    """
    seen: dict[tuple[str, int], Output] = {}  # by job and rank, the next attempt and offset expected
    before_drop: set[tuple[str, int]] = set()

    def connecting() -> Query:
        before_drop.update(seen)
        return {**query, "tail": None} if seen else query

    for message in messages(http, path, connecting):
        text = message.get("text")
        data = text.encode() if text is not None else base64.b64decode(message["base64"])
        output = Output(message["job"], message["attempt"], message["rank"], message["offset"], data)
        key = (output.job, output.rank)
        last = seen.get(key)
        if last and key in before_drop:
            before_drop.remove(key)
            yield from _missed_attempts(http, last, output.attempt)
        known = max(0, last.offset - output.offset) if last and last.attempt == output.attempt else 0
        if known < len(data):
            seen[key] = output._replace(offset=output.offset + len(data), data=b"")
            yield output._replace(offset=output.offset + known, data=data[known:])


def _missed_attempts(http: Transport, last: Output, present_attempt: int) -> Iterator[Output]:
    """Fetch the unseen output of attempts that ended while the connection was down."""
    for attempt in range(last.attempt, present_attempt):
        offset = last.offset if attempt == last.attempt else 0
        with suppress(Refused):  # that attempt of a gang had fewer ranks
            for data in http.chunks(
                f"/v1/{ref_path(last.job)}/logs", attempt=attempt, rank=last.rank, offset=offset
            ):
                yield Output(last.job, attempt, last.rank, offset, data)
                offset += len(data)
