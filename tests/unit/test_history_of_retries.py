"""What the gateway's history keeps for a later retry, and of results that came late."""

from contextlib import closing

from rota.api.ingest.recorder import Recorder
from rota.api.stores import attempt_numbers
from rota.schemas.base import codec
from rota.schemas.journal import records as journal
from rota.schemas.messages import commands, reports
from tests.support.core import Core


def recorded(core, folder):
    recorder = Recorder(folder / f"{len(core.facts)}.sqlite")
    records = [codec.encode(journal.Claim("leader", 0.0)), *journal.pack(0, 1, core.facts)]
    for offset, record in enumerate(records):
        recorder.apply(offset, record)
    return closing(recorder)


def cluster():
    core = Core()
    core.add_node("a")
    return core


def test_lost_outputs_are_remembered_until_their_job_succeeds_again(tmp_path):
    core = cluster()
    core.submit({"make": {"count": 2}})
    core.end("1/make.0")
    core.end("1/make.1")
    core.submit({"use": {"inputs": "1/make"}})
    core.end("2/use", None, "start_error", lost_outputs=["1/make.1", "1/make.0", "no reference", "1"])
    core.act(commands.Retry, "1/make.0", lost_outputs={"make": [(0, 2)]})
    core.end("1/make.0")
    core.advance(700)
    with recorded(core, tmp_path) as recorder:
        assert list(recorder.history.lost_outputs[1]["make"]) == [1]
        assert attempt_numbers.above_one(recorder.store(), 1) == {"make": {2: [(0, 1)]}}


def test_a_late_result_replaces_the_lost_attempt_but_not_in_the_past(tmp_path):
    core = cluster()
    core.submit({"gang": {"ranks": 2}})
    core.silent.add("a")
    core.tick(301)
    before = core.state.position
    result = {"elapsed": 7.0, "log_bytes": 3, "metrics": {"loss": 2.0}, "outputs": reports.OutputSize(1, 5)}
    core.take(
        core.record("a", *(reports.RankEnded("1/gang", 1, rank, "exit", 0, **result) for rank in (0, 1)))
    )
    with recorded(core, tmp_path) as recorder:
        (then,) = recorder.store().attempts(1, "gang", 0, 1, before)
        (now,) = recorder.store().attempts(1, "gang", 0, 1, core.state.position)
        assert recorder.history.given_up == {}
    assert (then.reason, now.reason, now.elapsed, now.metrics) == ("node_lost", "exit", 7, {"loss": 2})
    assert [(rank.log_bytes, rank.outputs.size, rank.tasks[0].exit_code) for rank in now.ranks] == [
        (3, 5, 0)
    ] * 2
