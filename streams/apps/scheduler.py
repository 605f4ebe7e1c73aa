"""The Faust app whose partitions elect the leader, and which brings it its inputs."""

from typing import Any

from rota.config.kafka import KafkaSettings
from rota.streams.apps.adapter import App, Host, create_app
from rota.streams.kafka.topics import COMMANDS, REPORTS
from rota.streams.leadership.inputs import Inputs

FETCH_BYTES = 32 * 1024
"""Of each topic at a time, so that a command never waits behind a backlog of reports."""


def scheduler_app(kafka: KafkaSettings, host: Host, inputs: Inputs) -> App:
    app = create_app(kafka, "scheduler", host, consumer_max_fetch_size=FETCH_BYTES)
    app.boot_strategy.enable_kafka_producer = False  # all writing is confluent-kafka's
    topics = {kafka.topic(topic): topic for topic in (COMMANDS, REPORTS)}
    app.on_assignment = lambda held: inputs.assign(None if held is None else held >= topics.keys())

    async def receive(stream: Any) -> None:
        async for event in stream.events():
            record = event.message
            inputs.put(topics[record.topic], record.value or b"", record.timestamp)

    # An agent for each, or commands would share one queue with a backlog of reports.
    for name, topic in topics.items():
        app.agent(app.topic(name, acks=False), name=topic)(receive)
    return app
