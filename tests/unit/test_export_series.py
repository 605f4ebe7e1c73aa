"""Readings are exported once, across gateways, across requests and after they are averaged."""

from contextlib import closing

import msgspec
import pytest

from rota.api.export import series_rows
from rota.api.stores import history
from rota.api.stores.database import open_database
from rota.api.stores.series import FINE_SECONDS, Report, SeriesStore
from rota.schemas.http.export import SeriesChunk, SeriesCursor
from rota.schemas.messages.samples import HostReading, MetricPoint, RankReading, Sample


@pytest.fixture
def stores(tmp_path):
    """The series databases of two gateways. Experiment 1 is in the project `vision`, and 2 in `speech`."""
    with closing(open_database(tmp_path / "history.db", history.VERSION, history.SCHEMA)) as db, db:
        db.execute("INSERT INTO experiments VALUES (1, 'ada', 'vision', '', 0), (2, 'bob', 'speech', '', 0)")
    with closing(SeriesStore.writing(tmp_path / "a")) as a, closing(SeriesStore.writing(tmp_path / "b")) as b:
        yield {"a": a, "b": b}


class Exporter:
    """Follows one table with one cursor."""

    def __init__(self, folder, stores, table, projects=()):
        self.folder, self.stores, self.table, self.projects = folder, stores, table, projects
        self.cursor = SeriesCursor()

    def new_rows(self, gateway, *names):
        store, rows, more = self.stores[gateway], [], True
        store.commit()
        newest = {source: store.newest(source) for source in series_rows.SOURCES[self.table]}
        while more:
            wanted = series_rows.Selection(self.table, self.cursor, 0.0, self.projects, gateway, newest)
            data = series_rows.read(self.folder / gateway, self.folder / "history.db", wanted)
            chunk = msgspec.msgpack.decode(data, type=SeriesChunk)
            self.cursor, more = chunk.cursor, chunk.more
            rows += zip(*map(chunk.rows.columns.get, names), strict=True)
        return rows


def report(store, time, node, step, job="1/main"):
    store.add_report(time, node, job, Report(1, 0, None, [MetricPoint("loss", 0.5, step)]))


def sample(store, time):
    store.add(
        time, Sample("n1", "timeline", time, 2.0, HostReading(), ranks=[RankReading("1/main", 1, 0, 1.0)])
    )


def test_a_cursor_goes_on_at_a_gateway_that_read_the_nodes_in_another_order(tmp_path, stores, monkeypatch):
    monkeypatch.setattr(series_rows, "MAX_ROWS", 1)
    exporter = Exporter(tmp_path, stores, "metrics")
    for time, node, step in [(10, "n1", 1), (20, "n1", 2), (5, "n2", 3)]:
        report(stores["a"], time, node, step)
    assert exporter.new_rows("a", "step") == [(1,), (2,), (3,)]
    assert exporter.new_rows("a", "step") == []
    for time, node, step in [(5, "n2", 3), (6, "n2", 4), (10, "n1", 1), (20, "n1", 2), (20, "n1", 5)]:
        report(stores["b"], time, node, step)
    assert exporter.new_rows("b", "step") == [(4,), (5,)]
    assert exporter.new_rows("a", "step") == []


def test_readings_are_not_exported_again_as_means(tmp_path, stores):
    exporter, store = Exporter(tmp_path, stores, "resources"), stores["a"]
    sample(store, 0.0)
    assert exporter.new_rows("a", "time", "seconds") == [(0, 2)]
    for time in (300.0, 302.0):
        sample(store, time)
    while store.shrink(FINE_SECONDS + 1000, 1 << 30):
        pass
    for time in (2000.0, 2002.0):  # these reuse the row ids of the readings that were averaged
        sample(store, time)
    assert exporter.new_rows("a", "time", "seconds") == [(300, 300), (2000, 2), (2002, 2)]


def test_a_limited_token_gets_only_its_projects(tmp_path, stores):
    exporter = Exporter(tmp_path, stores, "metrics", ("speech",))
    report(stores["a"], 1, "n1", 1, "1/main")
    report(stores["a"], 1, "n2", 2, "2/main")
    assert exporter.new_rows("a", "job", "user") == [("2/main", "bob")]
    assert list(exporter.cursor.marks) == ["n2"]
