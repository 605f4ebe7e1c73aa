"""Topics, the producer, the tail and the ACLs, on a real broker."""

import asyncio
import time
import uuid

import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka import Producer as PlainProducer
from confluent_kafka.admin import NewTopic
from msgspec.structs import replace

from rota.streams.kafka import topics
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.config import connection
from rota.streams.kafka.errors import KafkaRefused, KafkaUnreachable, OffsetMissing
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.tail import Since, Tail
from tests.support.waiting import free_port, until


def write(kafka, topic, *values, key=None):
    with Producer(kafka) as producer:
        return [producer.submit(topic, value, key=key).result() for value in values]


def read_all(tail):
    with tail:
        return [record.value for batch in tail.catch_up() for record in batch]


def test_a_tail_starts_where_it_is_told(kafka):
    assert write(kafka, topics.COMMANDS, b"a", b"b") == [0, 1]
    with Tail(kafka, topics.COMMANDS) as tail:
        last = [record for batch in tail.catch_up() for record in batch][-1]
    from_end = Tail(kafka, topics.COMMANDS, "end")
    until(lambda: time.time() > last.time + 0.005, interval=0.001)
    write(kafka, topics.COMMANDS, b"c")

    assert read_all(from_end) == [b"c"]
    assert read_all(Tail(kafka, topics.COMMANDS)) == [b"a", b"b", b"c"]
    assert read_all(Tail(kafka, topics.COMMANDS, {0: 1})) == [b"b", b"c"]
    assert read_all(Tail(kafka, topics.COMMANDS, Since(last.time + 0.002))) == [b"c"]
    assert read_all(Tail(kafka, topics.COMMANDS, Since(time.time() + 60))) == []


def test_a_keyed_tail_finds_its_key_on_every_partition(kafka):
    names = [f"node{number}" for number in range(6)]
    with Producer(kafka) as producer:
        for name in names:
            producer.send(topics.ORDERS, name.encode(), key=name)
    assert all(Admin(kafka).end_offsets(topics.ORDERS).values())
    for name in names:
        assert read_all(Tail(kafka, topics.ORDERS, key=name)) == [name.encode()]


def test_records_reach_an_event_loop_until_the_tail_is_closed(kafka):
    async def exchange():
        seen = []
        with Producer(kafka) as producer, Tail(kafka, topics.REPORTS, "end") as tail:
            await producer.deliver(topics.REPORTS, b"0")
            async for batch in tail.batches():
                seen += [record.value for record in batch]
                if len(seen) < 3:
                    await producer.deliver(topics.REPORTS, b"%d" % len(seen))
                else:
                    tail.close()
        return seen

    assert asyncio.run(exchange()) == [b"0", b"1", b"2"]


def test_deleted_records_are_loud_unless_the_reader_can_spare_them(kafka):
    write(kafka, topics.COMMANDS, b"a", b"b", b"c")
    admin = Admin(kafka)
    for deleted in admin.client.delete_records([TopicPartition(kafka.topic(topics.COMMANDS), 0, 2)]).values():
        deleted.result()

    with pytest.raises(OffsetMissing, match="Offset 1 of"):
        read_all(Tail(kafka, topics.COMMANDS, {0: 1}))
    assert read_all(Tail(kafka, topics.COMMANDS, {0: 1}, lossy=True)) == [b"c"]


def test_a_reader_that_retention_has_passed_is_at_the_end_of_an_emptied_topic(kafka):
    write(kafka, topics.COMMANDS, b"a", b"b", b"c")
    admin = Admin(kafka)
    for deleted in admin.client.delete_records([TopicPartition(kafka.topic(topics.COMMANDS), 0, 3)]).values():
        deleted.result()

    with Tail(kafka, topics.COMMANDS, {0: 1}, lossy=True) as tail:
        assert tail.reached(tail.end_offsets())
        write(kafka, topics.COMMANDS, b"d")
        assert read_all(tail) == [b"d"]


def test_an_answer_without_an_offset_is_never_taken_for_the_end_of_a_topic(kafka, monkeypatch):
    with Producer(kafka) as producer:
        producer.submit(topics.JOURNAL, b"first").result()
    ask, lacking = Admin._offsets, iter([{0: -1}])
    monkeypatch.setattr(Admin, "_offsets", lambda *arguments: next(lacking, None) or ask(*arguments))
    assert Admin(kafka).end_offsets(topics.JOURNAL) == {0: 1}


def test_a_record_that_cannot_be_sent_is_reported(kafka):
    with Producer(kafka) as producer, pytest.raises(KafkaUnreachable, match="too large"):
        producer.submit(topics.LOGS, bytes(2 << 20)).result()
    with Producer(replace(kafka, servers=f"127.0.0.1:{free_port()}")) as producer:
        unsent = producer.submit(topics.LOGS, b"x")
        producer.close(0)
    assert isinstance(unsent.exception(0), KafkaUnreachable)


def test_a_lone_broker_flushes_the_journal_and_bounds_the_rest(kafka):
    admin = Admin(kafka)
    assert admin.topic_config(topics.JOURNAL)["flush.messages"] == "1"
    for topic in set(topics.PLANS) - {topics.JOURNAL}:
        config = admin.topic_config(topic)
        assert config["cleanup.policy"] == "compact" or int(config["retention.bytes"]) > 0


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("retention.ms", "604800000"),
        ("retention.bytes", "1000000000"),
        ("cleanup.policy", "compact"),
        ("unclean.leader.election.enable", "true"),
    ],
)
def test_a_journal_that_could_lose_history_is_refused(broker, key, value):
    kafka = broker.settings(prefix=uuid.uuid4().hex)
    topics.create_topics(Admin(kafka), [topics.JOURNAL], {key: value})
    with pytest.raises(KafkaRefused, match=f"{key}={value}, which would lose history"):
        topics.ensure_topics(kafka)


def test_a_journal_of_several_partitions_is_refused(broker):
    kafka = broker.settings(prefix=uuid.uuid4().hex)
    admin, name = Admin(kafka), kafka.topic(topics.JOURNAL)
    admin.client.create_topics([NewTopic(name, 3)])[name].result()
    with pytest.raises(KafkaRefused, match="has 3 partitions"):
        topics.ensure_topics(kafka)


def test_a_wrong_password_and_an_absent_broker_each_get_their_sentence(kafka):
    with pytest.raises(KafkaRefused, match="refused the user 'server'"):
        Admin(replace(kafka, password="wrong")).metadata()
    with pytest.raises(KafkaUnreachable, match="does not answer"):
        Admin(replace(kafka, servers=f"127.0.0.1:{free_port()}"), timeout_s=0.3).metadata()


@pytest.mark.parametrize(
    ("principal", "writes", "reads"),
    [
        ("agent", {"reports", "resources", "logs"}, {"orders"}),
        ("reader", set(), {"events", "resources", "resources.latest"}),
        ("operator", set(), set(topics.PLANS)),
    ],
)
def test_each_principal_has_its_rights_and_no_others(broker, kafka, principal, writes, reads):
    theirs = broker.settings(principal, kafka.prefix)
    with Producer(kafka) as producer:
        for topic in topics.PLANS:
            producer.send(topic, b"{}", key="k")

    def may_read(topic):
        try:
            return bool(read_all(Tail(theirs, topic)))
        except KafkaRefused:
            return False

    assert set(filter(may_read, topics.PLANS)) == reads
    assert {topic for topic in topics.PLANS if may_write(theirs, topic)} == writes


def may_write(kafka, topic):
    """Whether the ACLs allow a write. Idempotence is off, or Kafka would refuse that first, with another error."""
    errors = []
    producer = PlainProducer({**connection(kafka), "log_level": 0, "topic.metadata.propagation.max.ms": 0})
    producer.produce(kafka.topic(topic), b"{}", b"k", on_delivery=lambda error, _: errors.append(error))
    producer.flush(30)
    assert errors[0] is None or errors[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
    return errors[0] is None


def test_a_reader_has_groups_of_its_own_but_cannot_join_the_schedulers(broker, kafka):
    write(kafka, topics.EVENTS, b"{}")

    def first_message(group):
        config = connection(broker.settings("reader", kafka.prefix))
        with Consumer({**config, "group.id": group, "auto.offset.reset": "earliest"}) as consumer:
            consumer.subscribe([kafka.topic(topics.EVENTS)])
            return consumer.poll(60)

    assert first_message(f"billing-{kafka.prefix}").value() == b"{}"
    assert first_message(kafka.group("scheduler")).error().code() == KafkaError.GROUP_AUTHORIZATION_FAILED
