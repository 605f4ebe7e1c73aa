"""A node's side of the protocol, with no I/O."""

import random

import pytest

from rota.agents.errors import AgentError
from rota.agents.state.session import CONTACT_SECONDS, NONCE_SECONDS, HistoryDiverged, Outbox, Session
from rota.schemas.messages.orders import Claimed, Orders, Pause, Refused, Sync
from rota.schemas.messages.reports import HEARTBEAT_SECONDS, RankEnded
from rota.schemas.spec.inventory import Inventory


def new_session(outbox=None):
    return Session("n1", "inc", 1, Inventory(1000, 0), outbox or Outbox(), 0.0)


def answer(session, taken=0, number=0, position=1, timeline="t", **content):
    return Orders(session.id, timeline, position, taken, number, **content)


def synced():
    session = new_session()
    sync = Sync(session.record(0.0).hello.nonce)
    assert session.receive(answer(session, sync=sync), 0.0) is sync
    return session


def end(number):
    return RankEnded(f"{number}/main", 1, 0, "exit", 0)


def pauses(*numbers):
    return [Pause(f"{number}/main", 1, 0) for number in numbers]


def test_nothing_is_obeyed_until_a_sync_echoes_the_nonce():
    session = new_session()
    nonce = session.record(0.0).hello.nonce
    for content in ({"number": 1, "orders": pauses(1)}, {"sync": Sync(None)}, {"sync": Sync("older")}):
        assert session.receive(answer(session, **content), 0.1) == []
    assert session.receive(Orders("another", "t", 1, 0, 0, sync=Sync(nonce)), 0.1) == []
    assert session.record(0.2) is None
    assert session.record(3.0).hello.nonce == nonce


def test_repeated_orders_are_carried_out_once():
    session = synced()
    assert session.receive(answer(session, number=2, orders=pauses(1, 2)), 1) == pauses(1, 2)
    assert session.receive(answer(session, number=2, orders=pauses(1, 2)), 1) == []
    assert session.receive(answer(session, number=3, orders=pauses(2, 3)), 1) == pauses(3)
    assert session.record(HEARTBEAT_SECONDS).obeyed == 3


@pytest.mark.parametrize(
    "content", [{"number": 2, "orders": pauses(2)}, {"number": 1}, {"timeline": "u"}, {"taken": 1}]
)
def test_a_gap_or_a_surprise_asks_for_a_sync(content):
    session = synced()
    assert session.receive(answer(session, **content), 1) == []
    assert session.record(1).hello


def test_a_sync_from_before_a_seen_position_is_ignored():
    session = synced()
    session.receive(answer(session, position=9), 1)
    assert session.receive(answer(session, position=8, sync=Sync(None)), 1) == []


def test_orders_that_waited_out_a_long_silence_are_not_obeyed():
    session = synced()
    late = CONTACT_SECONDS + 1
    assert session.receive(answer(session, number=1, orders=pauses(1)), late) == []
    stale = Sync(session.record(late).hello.nonce)
    assert session.receive(answer(session, sync=stale), late + NONCE_SECONDS + 1) == []


def test_a_new_leader_is_sent_what_is_unconfirmed_at_once():
    session = synced()
    for number in (1, 2):
        session.report(end(number), 1.0)
        assert session.record(1.0).first == number
    session.receive(answer(session, taken=1), 1.1)
    session.receive(Claimed(7), 1.2)
    record = session.record(1.2)
    assert (record.first, record.reports) == (2, [end(2)])


@pytest.mark.parametrize("content", [{"taken": 4}, {"taken": 7}, {"taken": 5, "timeline": "u"}])
def test_a_journal_that_does_not_match_the_outbox_ends_the_incarnation(content):
    session = new_session(Outbox("t", 1, 5, [end(6)]))
    session.report(end(7), 0.0)  # made since the start, so the journal's seventh is another
    with pytest.raises(HistoryDiverged):
        session.receive(answer(session, sync=Sync(session.record(0.0).hello.nonce), **content), 0.0)


def test_a_refusal_gives_its_reason():
    session = new_session()
    assert session.receive(Refused("another", "No."), 0) == []
    with pytest.raises(AgentError, match="Taken"):
        session.receive(Refused(session.id, "Taken."), 0)


@pytest.mark.parametrize("seed", range(20))
def test_every_report_is_accepted_once_and_in_order_over_a_bad_network(seed):
    chance = random.Random(seed)
    session, made, taken, up, down = new_session(), [], [], [], []

    def carry(queue):
        """A simulated network that drops, repeats and reorders messages."""
        message = queue[index := chance.randrange(len(queue))]
        if chance.random() < 0.8:
            del queue[index]
        return message if chance.random() < 0.7 else None

    for step in range(6000):
        now = step / 20
        if step < 2000 and chance.random() < 0.3:
            made.append(end(step))
            session.report(made[-1], now)
        if record := session.record(now):
            up.append(record)
        if up and (record := carry(up)):
            if record.first <= len(taken) + 1:
                taken += record.reports[len(taken) + 1 - record.first :]
            down.append(
                answer(session, len(taken), position=step, sync=record.hello and Sync(record.hello.nonce))
            )
        if down and (orders := carry(down)):
            session.receive(orders, now)
    assert taken == made and not session.outbox.reports
