"""The state store's file, and the state folder of the first release."""

import shutil
from pathlib import Path

import pytest

from rota.agents.errors import AgentError
from rota.agents.keeper.exits import Exits
from rota.agents.state import store as store_module
from rota.agents.state.store import VERSION, Header, StateStore
from rota.schemas.messages.reports import RankEnded, TaskEnded, TaskStarted
from tests.support.node import start_order

GOLDEN = Path(__file__).parents[1] / "golden" / "node-v1"


@pytest.fixture
def state_store(tmp_path):
    opened = StateStore(tmp_path / "ledger", Header(VERSION, "n1", "inc", "/state", 1, "boot"))
    opened.rewrite()
    yield opened
    opened.close(complete=True)


def live_one_rank(state_store, rank_id):
    """Add, end and forget one rank, and yield the result of each save."""
    rank_state = state_store.add(rank_id, start_order(f"{rank_id}/main", "true"))
    yield state_store.save()
    rank_state.phase = "ended"
    state_store.mark_dirty(rank_id)
    state_store.outbox.reports.append(RankEnded(f"{rank_id}/main", 1, 0, "exit", 0))
    yield state_store.save()
    state_store.outbox.confirm(state_store.outbox.last)
    state_store.forget(rank_id)
    yield state_store.save()


def contents(state_store):
    return repr((state_store.starts, state_store.rank_states, state_store.outbox))


def test_a_file_cut_anywhere_gives_the_last_complete_save(state_store, tmp_path):
    path, cut = tmp_path / "ledger", tmp_path / "cut"
    saves = {path.stat().st_size: contents(state_store)}
    for rank_id in (1, 2):
        for saved in live_one_rank(state_store, rank_id):
            assert saved
            saves[path.stat().st_size] = contents(state_store)
    data = path.read_bytes()
    for size in range(min(saves), len(data) + 1, 7):
        cut.write_bytes(data[:size])
        assert contents(StateStore.load(cut)) == saves[max(end for end in saves if end - 1 <= size)]


def test_the_file_stays_small(state_store, tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_GROWTH_BYTES", 20_000)
    state_store.rewrite()
    for rank_id in range(300):
        assert all(live_one_rank(state_store, rank_id))
        assert (tmp_path / "ledger").stat().st_size < 22_000
    assert contents(StateStore.load(tmp_path / "ledger")) == contents(state_store)


def test_a_newer_state_store_is_refused_and_an_unreadable_one_is_none(tmp_path):
    path = tmp_path / "ledger"
    path.write_text('{"version": 2}\n')
    with pytest.raises(AgentError, match="newer release"):
        StateStore.load(path)
    path.write_bytes(bytes(100))
    assert StateStore.load(path) is None


def test_the_state_folder_of_the_first_release_still_reads(tmp_path):
    private = shutil.copytree(GOLDEN / "private", tmp_path / "private")
    state_store = StateStore.load(private / "ledger")
    ranks = {
        start.job: (rank_id, state_store.rank_states[rank_id])
        for rank_id, start in state_store.starts.items()
    }
    assert (state_store.header.node, state_store.outbox.timeline, state_store.outbox.taken) == (
        "n1",
        "first",
        5,
    )
    assert {job: (rank_state.phase, rank_state.task) for job, (_, rank_state) in ranks.items()} == {
        "1/main": ("running", 1),
        "2/main": ("running", 0),
        "3/main": ("ended", 0),
    }
    assert ranks["2/main"][1].paused_at and ranks["1/main"][1].ports.keys() == {"web"}
    assert [type(report) for report in state_store.outbox.reports] == [TaskStarted, TaskEnded, RankEnded]
    rank_id = ranks["1/main"][0]
    exited = Exits(str(private)).by_rank_id[rank_id]
    assert (exited.task, exited.code, exited.wrote) == (1, 7, True)
    assert (private / "logs" / str(rank_id)).read_text() == "first\nsecond\n"
