"""The methods of `Client` that look inside Kafka's topics."""

from collections.abc import Iterator

from rota.schemas.base import codec
from rota.schemas.http.topics import TailStart, Topic, TopicRecord
from rota.sdk import sockets
from rota.sdk.addresses import Moment, name_part, time_query
from rota.sdk.transport import Transport


class TopicMethods:
    """A part of `Client`."""

    http: Transport

    def topics(self) -> list[Topic]:
        """Return each topic's size, rate, retention and replicas, and how far behind Rota's readers are.

        Raises `Refused` (403) unless the token is an admin's, for all projects.
        """
        return self.http.call("GET", "/v1/topics", list[Topic])

    def tail_topic(
        self,
        name: str,
        *,
        key: str | None = None,
        last: int | None = None,
        since: Moment = None,
        follow: bool = False,
    ) -> Iterator[TopicRecord]:
        """Iterate over a topic's `last` messages (10), or those `since` a time, decoded and with secrets hidden.

        With `follow` it goes on for ever, and resumes after a reconnect. Raises `Refused` as `topics` does, and if
        there is no such topic (404).
        """
        query = {"key": key, "last": last, "since": time_query(since), "follow": follow}
        offsets: dict[int, int] = {}

        def resuming() -> dict[str, object]:
            return query | {"from": ",".join(f"{part}:{at}" for part, at in offsets.items()) or None}

        for message in sockets.messages(self.http, f"/v1/ws/topics/{name_part(name)}", resuming):
            if message["type"] == "start":
                offsets.update(codec.from_document(message, TailStart).offsets)
            elif message["type"] == "record":
                record = codec.from_document(message, TopicRecord)
                offsets[record.partition] = record.offset + 1
                yield record
