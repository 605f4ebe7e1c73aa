"""A gateway's folder of each format version must open, and answer as it did, in every later release."""

import zipfile
from contextlib import closing
from pathlib import Path

from rota.api.ingest.recorder import Recorder
from rota.api.queries import cluster, experiments, time_travel
from rota.api.readers import series
from rota.api.stores import usage
from rota.api.stores.history import Filter
from rota.api.stores.logs import LogStore
from rota.projections.live.invariants import validate
from rota.schemas.base import codec
from rota.schemas.base.ids import Ref
from tests.support.core import ADMIN

GOLDEN = Path(__file__).parents[1] / "golden" / "gateway-v1.zip"


def test_the_first_format_is_still_read(tmp_path):
    """Experiment 1 is archived: a grid of two with one failure, and a report skipped. Experiment 2 is running."""
    with zipfile.ZipFile(GOLDEN) as archive:
        archive.extractall(tmp_path)
    with closing(Recorder(tmp_path / "history.db")) as recorder:
        state, store = recorder.state, recorder.store()
        validate(state)
        assert (list(state.experiments), list(recorder.history.open)) == ([2], ["2/main"])
        assert len(list(store.facts())) == state.position
        assert not store.has_stored_outputs(1)  # a table that the migration has added
        assert recorder.outcome("key-golden")[1].changed == 1
        (tally,) = usage.tallies(store.db, Filter(), {}, state.position)
        assert (tally.user, tally.attempts, tally.gpu, tally.cpu_used) == ("ada", 2, 120, 60)

    def query(query_function, *arguments, at=state.position):
        instant = time_travel.Instant(tmp_path / "history.db", tmp_path / "series.db", at, None)
        return time_travel.answer(instant, query_function, *arguments)

    listed = query(experiments.summaries, Filter(search="golden"), 10, 10).items
    assert [(each.id, each.state) for each in listed] == [(2, "running"), (1, "failed")]
    first, second, report = query(experiments.describe, ADMIN, Ref(1), 10).jobs
    assert (first.params, first.metrics, first.elapsed) == ({"lr": "0.1"}, {"loss": 0.5}, 60)
    assert (second.exit_code, second.attempts[0].ranks[0].gpus) == (3, [1])
    assert (report.state, "train" in report.message) == ("skipped", True)
    assert query(experiments.describe, ADMIN, Ref(2, "main"), 1).progress == 0.25
    assert query(cluster.node, ADMIN, "n1").reading.cpu_cores == 1.5
    assert query(cluster.cluster, ADMIN, at=2).nodes[0].jobs == []
    curves = series.read_curves(tmp_path / "series.db", "2/main", 0, series.ALL_ROWS)
    assert codec.to_document(curves)["loss"][0]["value"] == 0.7
    assert LogStore(tmp_path / "logs").file("timeline", 1, "train.0", 1, 0).read(0).data == b"golden\n"


def test_the_second_format_is_still_read(tmp_path):
    """Two archived experiments each stored their outputs. The files of the second were then removed."""
    with zipfile.ZipFile(GOLDEN.with_name("gateway-v2.zip")) as archive:
        archive.extractall(tmp_path)
    with closing(Recorder(tmp_path / "history.db")) as recorder:
        validate(recorder.state)
        store = recorder.store()
        [rank] = store.attempts(1, "train", 0, 1, recorder.state.position)[0].ranks
        assert (rank.warnings, rank.outputs.size, recorder.history.removed) == (["golden"], 2048, {2})
        assert store.stored_outputs(1, "train", 1, "n1").manifest == "ab" * 32
        assert store.stored_outputs(2, "train", 1, "n1") is None
