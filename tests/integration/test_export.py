"""Public events, snapshots, and history that cannot be read, on real Kafka."""

import json
import time

import pytest
from msgspec.structs import replace

from rota.projections.apply import apply
from rota.projections.cloudevents import to_event
from rota.projections.live.state import State
from rota.schemas.base import codec
from rota.schemas.journal import facts
from rota.schemas.journal.records import Batch, Claim
from rota.streams.journal.reader import JournalReader, StaleBookmark
from rota.streams.journal.replica import Replica
from rota.streams.journal.snapshots import Snapshots, save_snapshot
from rota.streams.journal.writer import append
from rota.streams.kafka.topics import EVENTS, JOURNAL, SNAPSHOTS
from tests.support.core import Core
from tests.support.processors import Bench
from tests.support.waiting import until


@pytest.fixture
def bench(kafka, tmp_path):
    with Bench(kafka, tmp_path) as bench:
        yield bench


def history(experiments=3):
    core = Core()
    core.add_node("n1")
    for _ in range(experiments):
        core.end(f"{core.submit({'main': {'env': dict.fromkeys('ABC', 'x' * 100_000)}})}/main")
    return core.facts


def expected_events(journal):
    state, events = State(), {}
    for fact in journal:
        event = to_event(fact, state)
        events[event["id"]] = event
        apply(state, fact)
    return events


def exported(bench):
    return [json.loads(record.value) for record in bench.records(EVENTS)]


def restored_position(kafka):
    replica = Replica.restore(kafka, Snapshots(kafka))
    replica.reader.close()
    return replica.state.position


def test_events_and_snapshots_outlast_a_kill(bench):
    processor, commander = bench.processor(snapshot_facts=3).wait_until_leading(), bench.commander
    bench.node()
    commander.submit("before")
    until(lambda: processor.metric("export_lag_facts") == 0 and restored_position(bench.kafka))
    before = len(commander.read())

    processor.kill()
    processor.start()
    assert commander.submit("after").experiment == 2

    until(lambda: len(exported(bench)) >= len(commander.read()) > before + 2)
    assert sorted(exported(bench), key=lambda event: event["id"]) == list(
        expected_events(commander.facts).values()
    )
    assert "Starting from the snapshot" in processor.log.read_text()


def test_a_damaged_snapshot_gives_way_to_the_one_before_and_then_to_the_journal(bench):
    kafka, producer, journal = bench.kafka, bench.commander.producer, history()
    state = State()
    for slot, part in enumerate((journal[:10], journal[10:])):
        append(kafka, "test", [part])
        with JournalReader(kafka) as reader:
            assert [fact for batch in reader.catch_up() for fact in batch] == journal[: state.position] + part
            for fact in part:
                apply(state, fact)
            save_snapshot(producer, slot, state, reader.bookmark())
    producer.submit(SNAPSHOTS, b"\xff", key=b"\xff").result()
    assert restored_position(kafka) == len(journal)

    producer.submit(SNAPSHOTS, b'{"type":"snapshot_part.v1","text":"x"}', key="snapshot.1.1").result()
    assert restored_position(kafka) == 10

    manifest = json.loads(next(r.value for r in bench.records(SNAPSHOTS) if r.key == b"snapshot.0"))
    producer.submit(SNAPSHOTS, json.dumps(manifest | {"version": 999}).encode(), key="snapshot.0").result()
    assert restored_position(kafka) == 0


def test_a_bookmark_fits_only_its_own_journal(kafka, broker):
    append(kafka, "test", [history(0)])
    with JournalReader(kafka) as reader:
        list(reader.catch_up())
        bookmark = reader.bookmark()
    JournalReader(kafka, bookmark).close()

    other = broker.fresh()
    with pytest.raises(StaleBookmark, match="shorter"):
        JournalReader(other, bookmark)
    append(other, "test", [[replace(fact, at=1.0)] for fact in history(0)])
    with pytest.raises(StaleBookmark, match="replaced"):
        JournalReader(other, bookmark)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (b'{"type":"batch.v1","epoch":0,"sequence":1,"facts":[{"type":"job.ended.v9"}]}', "newer release"),
        (codec.encode(Batch(0, 1, [facts.AttemptStarted(1.0, 7, "7/main", 1)])), "cannot follow"),
    ],
    ids=["newer", "impossible"],
)
def test_history_that_cannot_be_read_stops_the_processor_before_it_writes(bench, record, cause):
    bench.commander.producer.send(JOURNAL, codec.encode(Claim("earlier", time.time())))
    bench.commander.producer.submit(JOURNAL, record).result()

    processor = bench.processor()

    assert processor.process.wait(60) != 0
    assert cause in processor.log.read_text()
    assert "Traceback" not in processor.log.read_text()
    assert len(bench.records(JOURNAL)) == 2
