"""GPU hours for each user, from the public event stream, with nothing of Rota's installed.

    pip install confluent-kafka
    rota kafka-config > reader.conf
    python gpu_hours.py reader.conf [TOPIC]

It counts ranks that have ended, as far back as the stream is kept. `rota usage` also counts running ones.
"""

import json
import sys
from collections import Counter
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

TIMEOUT_SECONDS = 30


def read_events(config, topic):
    """Every event that the topic holds now."""
    consumer = Consumer(
        {**config, "group.id": "gpu-hours", "enable.auto.commit": False, "enable.partition.eof": True}
    )
    try:
        found = consumer.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic]
        if found.error:
            raise KafkaException(found.error)
        unread = set(found.partitions)
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
        while unread:
            record = consumer.poll(TIMEOUT_SECONDS)
            if record is None:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            if record.error() is None:
                yield json.loads(record.value())
            elif record.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(record.partition())
            else:
                raise KafkaException(record.error())
    finally:
        consumer.close()


def gpu_hours(events):
    # An event may be delivered twice. Its source and id tell.
    ended = {
        (event["source"], event["id"]): event["data"]
        for event in events
        if event["type"] == "rota.rank.ended.v1"
    }
    hours = Counter()
    for rank in ended.values():
        hours[rank["user"]] += rank["gpus"] * rank["held_seconds"] / 3600
    return dict(hours.most_common())


def main(config_file, topic="rota.events"):
    config = dict(line.split("=", 1) for line in Path(config_file).read_text().splitlines() if "=" in line)
    try:
        print(json.dumps(gpu_hours(read_events(config, topic)), indent=2))
    except KafkaException as error:
        sys.exit(f"Cannot read {topic}: {error.args[0].str()}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
