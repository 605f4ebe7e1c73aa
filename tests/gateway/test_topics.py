"""`rota topics tail` on records that the test writes: fencing, parts, signatures, encryption and secrets."""

import pytest

from rota.api.inspection import tailing
from rota.api.inspection.fencing import Fencing, header_of
from rota.projections.journal import Acceptor
from rota.schemas.base import codec
from rota.schemas.journal import facts, records
from rota.schemas.messages import commands, parts
from rota.schemas.messages.reports import Reports
from rota.sdk.client import Client
from rota.sdk.errors import Refused
from rota.streams.kafka import encryption, signatures, topics
from tests.support.gateway import secret

KEY = "5ec2e7" + "0" * 58


@pytest.fixture(scope="module")
def client(gateway):
    with Client(gateway.url, secret("root")) as admin:
        yield admin


@pytest.fixture(scope="module")
def keyed(gateway, journal, core):
    outcome = core.command(commands.IssueCredential("n9", "id9", "1" * 64, KEY, "admin_token"))
    assert outcome.status == "done", outcome.message
    gateway.reach(journal)


def send(journal, topic, *values, **options):
    for value in values:
        journal.producer.send(topic, value, **options)
    assert journal.producer.flush(60)


def batch(epoch, sequence):
    return records.pack(epoch, sequence, [facts.JobViewed(1.0, 1, None, "default", "logs", "nobody")])[0]


def test_batches_that_do_not_count_are_marked(client, gateway, journal, core):
    core.set_policy(weight=2)
    journal.write()
    old = next(client.tail_topic("journal", last=1)).value
    journal.claim()
    send(journal, topics.JOURNAL, batch(old["epoch"], old["sequence"] + 1), b"hunter2")
    core.set_policy(weight=3)
    gateway.reach(journal)
    new = next(client.tail_topic(journal.kafka.topic("journal"), last=1)).value["epoch"]
    send(journal, topics.JOURNAL, batch(new, 1), batch(new, 3), batch(new, 2))
    journal.claim()
    found = list(client.tail_topic("journal", last=9))
    assert [each.status for each in found] == [
        *("ok", "ok", "fenced", "malformed", "ok"),
        *("repeated", "fenced", "fenced", "ok"),
    ]
    assert f"the latest claim is {new}" in found[2].note and found[2].value["facts"][0]["actor"] == "nobody"
    assert found[3].value is None


def test_a_reader_that_starts_anywhere_agrees_with_one_that_starts_at_the_first_record_or_says_unknown():
    claim = codec.encode(records.Claim("test", 1.0))
    journal = [claim, batch(0, 1), batch(0, 2), claim, batch(3, 1), batch(0, 3), batch(3, 1)]
    journal += [batch(3, 2), batch(3, 3), batch(3, 3), batch(3, 4), batch(3, 6), batch(3, 5)]
    acceptor = Acceptor()
    counts = [bool(acceptor.read(offset, value)) or value == claim for offset, value in enumerate(journal)]
    for start in range(8):
        fencing = Fencing()
        found = {at: fencing.judge(at, journal[at], header_of(journal[at])).status for at in range(start, 13)}
        known = {at: status == "ok" for at, status in found.items() if status != "unknown"}
        assert known == {at: counts[at] for at in known} and min(known) <= 8


def test_parts_are_joined_and_no_env_value_or_key_is_shown(client, gateway, journal, core, keyed):
    env = {f"V{number}": "hunter2" * 10_000 for number in range(9)}
    jobs = {"a": {"env": env, "paused": True}}
    number = core.submit(jobs, submission={"source": "hunter2", "process_env": {"PATH": "/hunter2"}})
    gateway.reach(journal)
    [joined] = client.tail_topic("journal", last=1)
    assert joined.parts > 2 and joined.value["facts"][0]["experiment"] == number
    assert joined.value["facts"][0]["spec"]["groups"]["a"]["launch"]["env"] == dict.fromkeys(env, "[hidden]")
    command = {"type": "command.v1", "action": {"spec": {"shared": ["hunter2" * 100_000], "name": "big"}}}
    pieces = parts.pack(command)
    send(journal, topics.COMMANDS, *pieces[1:], *parts.pack(command | {"id": "whole"}), pieces[0][:-9])
    partial, whole, broken = client.tail_topic("commands", since="1h")
    assert (partial.status, whole.parts, broken.status) == ("incomplete", len(pieces), "malformed")
    assert whole.value["action"]["spec"] == {"shared": "[hidden]", "name": "big"}
    send(journal, topics.JOURNAL, codec.encode(records.Claim("test", 1.0, tick_key="hunter2")))
    journal.claim()
    send(journal, topics.SNAPSHOTS, b'{"type":"snapshot_part.v1","text":"hunter2"}', key="snapshot.0.0")
    names = ("journal", "commands", "snapshots")
    everything = codec.encode([list(client.tail_topic(name, last=1000)) for name in names]).decode()
    assert "credential.issued" in everything and "hunter2" not in everything and KEY not in everything


def test_orders_are_decrypted_and_signatures_checked(client, journal, keyed):
    order = b'{"type":"orders.v1","orders":[{"launch":{"env":{"A":"hunter2"}}}]}'
    send(journal, topics.ORDERS, encryption.encrypt(KEY, order), encryption.encrypt("other", order), key="n9")
    send(journal, topics.ORDERS, order, key="n8")
    own, other = client.tail_topic("orders", key="n9")
    assert own.encrypted and own.value["orders"] == [{"launch": {"env": {"A": "[hidden]"}}}]
    assert (other.status, other.value) == ("unreadable", None)
    value = codec.encode(Reports("n9", "first", "first", "", 0))
    for key in (KEY, "other"):
        send(
            journal,
            topics.REPORTS,
            value,
            headers={"signature": signatures.sign("n9", key, "reports", value)},
        )
    assert [(each.signer, each.verified) for each in client.tail_topic("reports")] == [
        ("n9", True),
        ("n9", False),
    ]


def test_the_last_of_all_partitions_come_in_order_and_a_tail_follows_and_resumes(client, gateway, journal):
    for number in range(12):
        send(journal, topics.EVENTS, b'{"n":%d}' % number, key=str(number))
    following = client.tail_topic("events", last=12, follow=True)
    assert sorted(next(following).value["n"] for _ in range(12)) == list(range(12))
    times = [each.time for each in client.tail_topic("events", last=12)]
    assert [each.time for each in client.tail_topic("events", last=3)] == sorted(times)[-3:]
    assert gateway.stop() == 0
    send(journal, topics.EVENTS, b'{"n":12}', key="0")
    gateway.start()
    assert next(following).value == {"n": 12}
    send(journal, topics.EVENTS, b'{"n":13}', key="5")
    assert next(following).value == {"n": 13}
    following.close()


def test_a_tail_that_starts_far_from_the_claim_still_marks_a_fenced_batch(client, gateway, journal, core):
    for _ in range(tailing.CONTEXT_RECORDS + 10):
        core.act(commands.Cancel, 9999)
        journal.append(core.facts[-1:], flush=False)
    send(journal, topics.JOURNAL, batch(0, 1))
    assert [each.status for each in client.tail_topic("journal", last=3)] == ["ok", "ok", "fenced"]


def test_it_is_for_admins_and_refuses_what_cannot_be_meant(client, gateway):
    for user in ("ada", "vera", "agent"):
        assert gateway.fetch("/v1/topics", user).status_code == 403
        with Client(gateway.url, secret(user)) as other, pytest.raises(Refused) as refused:
            list(other.tail_topic("events"))
        assert refused.value.status == 403
    with pytest.raises(Refused, match="there are journal, commands"):
        list(client.tail_topic("jornal"))
    with pytest.raises(Refused, match="have no key"):
        list(client.tail_topic("journal", key="1"))


def test_a_reader_that_is_absent_is_not_said_to_keep_up(client, journal):
    listed = {topic.name.rpartition(".")[2]: topic for topic in client.topics()}
    assert [reader.behind for name in ("commands", "orders") for reader in listed[name].readers] == [
        None,
        None,
    ]
    events = listed["events"]
    assert (events.records, events.retention, events.replicas, events.in_sync) == (14, 30 * 86400, 1, 1)
    assert events.size > 14 * 7 and events.partitions == journal.kafka.partitions
    assert (listed["journal"].retention, listed["latest"].compacted) == (None, True)
