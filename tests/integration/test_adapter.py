"""Each change that the adapter makes to Faust, on real Kafka."""

import asyncio
import contextlib

import confluent_kafka
from confluent_kafka import TopicPartition

from rota.schemas.base import codec
from rota.schemas.messages.reports import Tick
from rota.streams.apps import adapter
from rota.streams.apps.adapter import Host
from rota.streams.apps.scheduler import scheduler_app
from rota.streams.health import Health
from rota.streams.kafka import signatures
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.config import client_config
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.topics import REPORTS
from rota.streams.leadership.inputs import Inputs
from tests.support.processors import Bench
from tests.support.waiting import until


@contextlib.asynccontextmanager
async def reading(kafka, folder):
    inputs = Inputs(Health(), "key")
    app = scheduler_app(kafka, Host("test", folder), inputs)
    try:
        await app.start()
        await asyncio.to_thread(until, lambda: inputs.assigned)
        yield app, inputs
    finally:
        await app.stop()


async def send_tick(producer, number):
    value = codec.encode(Tick(0, number))
    producer.send(REPORTS, value, headers={signatures.HEADER: signatures.sign_tick("key", value)})
    assert await asyncio.to_thread(producer.flush, 60)


def committed(kafka, offset=None):
    consumer = confluent_kafka.Consumer(client_config(kafka) | {"group.id": kafka.group("scheduler")})
    with contextlib.closing(consumer):
        if offset is not None:
            consumer.commit(offsets=[TopicPartition(kafka.topic(REPORTS), 0, offset)], asynchronous=False)
        return consumer.committed([TopicPartition(kafka.topic(REPORTS), 0)], timeout=30)[0].offset


def test_inputs_are_read_from_the_end_whatever_was_committed(kafka, tmp_path):
    async def scenario(producer):
        for number in (1, 2):
            await send_tick(producer, number)
        committed(kafka, offset=1)
        async with reading(kafka, tmp_path) as (app, inputs):
            await send_tick(producer, 3)
            await asyncio.to_thread(until, lambda: len(inputs))
            assert list(iter(inputs.take, None)) == [Tick(0, 3)]
            await app.consumer.seek_wait(dict.fromkeys(app.consumer.assignment()))  # blanked by a rebalance
            fetcher = app.consumer._thread._consumer._fetcher
            assert fetcher._fetch_max_wait_ms == adapter.FETCH_WAIT_MS
            assert fetcher._prefetch_backoff == adapter.PREFETCH_WAIT_SECONDS

    with Producer(kafka) as producer:
        asyncio.run(scenario(producer))
    assert committed(kafka) == 1


def test_a_restarted_processor_takes_its_dead_self_out_of_the_group(kafka, tmp_path):
    group, admin = kafka.group("scheduler"), Admin(kafka)

    def members():
        return {
            member.member_id
            for member in admin.client.describe_consumer_groups([group])[group].result().members
        }

    # The old consumer session would last longer than this test may take.
    endless = (
        "from rota.streams.apps import adapter as a; make = a.App; a.App = lambda *x, **k: make(*x, **k | {})"
    )
    endless = endless.format(
        dict.fromkeys((f"broker_{name}_timeout" for name in ("session", "rebalance", "request")), 900)
    )
    with Bench(kafka, tmp_path) as bench:
        processor = bench.processor(endless).wait_until_leading()
        before = members()
        processor.kill()
        processor.start()
        processor.wait_until_leading()
        assert len(members()) == 1
        assert members() != before
