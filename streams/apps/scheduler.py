"""The Faust app that delivers commands and reports. The processor that is assigned both partitions is the leader."""

from typing import Any

from rota.config.kafka import KafkaSettings
from rota.streams.apps.adapter import App, Host, create_app
from rota.streams.kafka.signatures import signature_in
from rota.streams.kafka.topics import COMMANDS, REPORTS
from rota.streams.leadership.inputs import Inputs

FETCH_BYTES = 32 * 1024
"""The most fetched from each topic at a time. It is small, so that no command waits behind a backlog of reports."""


def scheduler_app(kafka: KafkaSettings, host: Host, inputs: Inputs) -> App:
    app = create_app(kafka, "scheduler", host, consumer_max_fetch_size=FETCH_BYTES)
    app.boot_strategy.enable_kafka_producer = False  # confluent-kafka does all the producing
    topics = {kafka.topic(topic): topic for topic in (COMMANDS, REPORTS)}
    app.on_assignment = lambda assigned: inputs.assign(
        None if assigned is None else assigned >= topics.keys()
    )

    async def receive(stream: Any) -> None:
        async for event in stream.events():
            record = event.message
            inputs.put(
                topics[record.topic], record.value or b"", record.timestamp, signature_in(record.headers)
            )

    # One Faust agent per topic, or commands would share a queue with a backlog of reports.
    for name, topic in topics.items():
        app.agent(app.topic(name, acks=False), name=topic)(receive)
    return app
