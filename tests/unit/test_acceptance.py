"""Which journal records count."""

import pytest

from rota.projections.journal import Acceptor, DamagedJournal
from rota.schemas.base import codec
from rota.schemas.journal import facts
from rota.schemas.journal import records as journal
from rota.schemas.messages import parts as record_parts


def claim():
    return codec.encode(journal.Claim("leader", 0.0))


def batch(epoch, sequence, node):
    [record] = journal.pack(epoch, sequence, [facts.NodeLost(0.0, node)])
    return record


def accepted(*values):
    acceptor = Acceptor()
    return [fact.node for offset, value in enumerate(values) for fact in acceptor.read(offset, value)]


def test_a_deposed_leaders_writes_do_not_count():
    assert accepted(claim(), batch(0, 1, "a"), claim(), batch(0, 2, "late"), batch(2, 1, "b")) == ["a", "b"]


def test_a_duplicate_is_ignored():
    assert accepted(claim(), batch(0, 1, "a"), batch(0, 1, "a"), batch(0, 2, "b")) == ["a", "b"]


def test_a_gap_voids_the_rest_of_its_epoch_even_if_it_is_filled():
    values = (
        claim(),
        batch(0, 2, "early"),
        batch(0, 1, "late"),
        batch(0, 2, "again"),
        claim(),
        batch(4, 1, "a"),
    )
    assert accepted(*values) == ["a"]


def test_a_large_batch_takes_effect_at_its_last_part_and_a_claim_discards_an_unfinished_one():
    name = 'é"\\' * 300_000
    parts = journal.pack(0, 1, [facts.NodeLost(0.0, name)])
    assert max(map(len, parts)) <= record_parts.MAX_RECORD_BYTES
    assert accepted(claim(), *parts[:-1]) == []
    assert accepted(claim(), *parts, batch(0, len(parts) + 1, "b")) == [name, "b"]
    assert accepted(claim(), parts[0], claim(), *journal.pack(2, 1, [facts.NodeLost(0.0, name)])) == [name]


@pytest.mark.parametrize(
    "stray",
    [b"hello", b"", None, b"{}", b'{"type":"other"}', b"\xff", pytest.param(b'{"a":' * 100_000, id="deep")],
)
def test_a_stray_record_is_set_aside(stray):
    assert accepted(claim(), stray, batch(0, 1, "a")) == ["a"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda record: record.replace(b"node.lost.v1", b"node.lost.v2"),
        lambda record: record.replace(b"batch.v1", b"batch.v2"),
        lambda record: record[:-9],
        lambda record: record.replace(b'"a"', b'"\xff"'),
        lambda record: record.replace(b'"a"', b'"\\ud800"'),
        lambda record: record.replace(b"0.0", b"NaN"),
        lambda record: record.replace(b"0.0", b"1e999"),
    ],
)
def test_history_that_is_newer_or_damaged_stops_the_reader(spoil):
    with pytest.raises(DamagedJournal, match="record 1 is damaged or from a newer release"):
        accepted(claim(), spoil(batch(0, 1, "a")))


def test_a_missing_offset_stops_the_reader():
    with pytest.raises(DamagedJournal, match="records 0 to 4 are missing"):
        Acceptor().read(5, claim())


def test_the_parts_of_two_messages_may_interleave_and_repeat():
    first, second = (record_parts.pack([letter * 700_000]) for letter in "ab")
    unpacker = record_parts.Unpacker(list[str])
    values = [first[0], second[0], first[0], *second[1:], *first[1:]]
    assert [message[0][0] for value in values if (message := unpacker.feed(value))] == ["b", "a"]
