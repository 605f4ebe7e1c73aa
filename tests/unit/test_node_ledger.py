"""The ledger's file, and the state folder of the first release."""

import shutil
from pathlib import Path

import pytest

from rota.agents.errors import AgentError
from rota.agents.keeper.exits import Exits
from rota.agents.state import store as ledger_module
from rota.agents.state.store import VERSION, Header, Ledger
from rota.schemas.messages.reports import RankEnded, TaskEnded, TaskStarted
from tests.support.node import start_order

GOLDEN = Path(__file__).parents[1] / "golden" / "node-v1"


@pytest.fixture
def ledger(tmp_path):
    opened = Ledger(tmp_path / "ledger", Header(VERSION, "n1", "inc", "/state", 1, "boot"))
    opened.rewrite()
    yield opened
    opened.close(complete=True)


def live_one_rank(ledger, mark):
    """Yields after each save."""
    course = ledger.add(mark, start_order(f"{mark}/main", "true"))
    yield ledger.save()
    course.phase = "ended"
    ledger.note(mark)
    ledger.outbox.reports.append(RankEnded(f"{mark}/main", 1, 0, "exit", 0))
    yield ledger.save()
    ledger.outbox.confirm(ledger.outbox.last)
    ledger.forget(mark)
    yield ledger.save()


def contents(ledger):
    return repr((ledger.starts, ledger.courses, ledger.outbox))


def test_a_file_cut_anywhere_gives_the_last_whole_turn(ledger, tmp_path):
    path, cut = tmp_path / "ledger", tmp_path / "cut"
    turns = {path.stat().st_size: contents(ledger)}
    for mark in (1, 2):
        for saved in live_one_rank(ledger, mark):
            assert saved
            turns[path.stat().st_size] = contents(ledger)
    data = path.read_bytes()
    for size in range(min(turns), len(data) + 1, 7):
        cut.write_bytes(data[:size])
        assert contents(Ledger.load(cut)) == turns[max(end for end in turns if end - 1 <= size)]


def test_the_file_stays_small(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(ledger_module, "MAX_GROWTH_BYTES", 20_000)
    ledger.rewrite()
    for mark in range(300):
        assert all(live_one_rank(ledger, mark))
        assert (tmp_path / "ledger").stat().st_size < 22_000
    assert contents(Ledger.load(tmp_path / "ledger")) == contents(ledger)


def test_a_newer_ledger_is_refused_and_an_unreadable_one_is_none(tmp_path):
    path = tmp_path / "ledger"
    path.write_text('{"version": 2}\n')
    with pytest.raises(AgentError, match="newer release"):
        Ledger.load(path)
    path.write_bytes(bytes(100))
    assert Ledger.load(path) is None


def test_the_state_folder_of_the_first_release_still_reads(tmp_path):
    private = shutil.copytree(GOLDEN / "private", tmp_path / "private")
    ledger = Ledger.load(private / "ledger")
    ranks = {start.job: (mark, ledger.courses[mark]) for mark, start in ledger.starts.items()}
    assert (ledger.header.node, ledger.outbox.timeline, ledger.outbox.taken) == ("n1", "first", 5)
    assert {job: (course.phase, course.task) for job, (_, course) in ranks.items()} == {
        "1/main": ("running", 1),
        "2/main": ("running", 0),
        "3/main": ("ended", 0),
    }
    assert ranks["2/main"][1].paused_at and ranks["1/main"][1].ports.keys() == {"web"}
    assert [type(report) for report in ledger.outbox.reports] == [TaskStarted, TaskEnded, RankEnded]
    mark = ranks["1/main"][0]
    exited = Exits(str(private)).by_mark[mark]
    assert (exited.task, exited.code, exited.wrote) == (1, 7, True)
    assert (private / "logs" / str(mark)).read_text() == "first\nsecond\n"
