"""A gateway's caches are used while it is busy, and released while it is idle."""

import _sqlite3
import ctypes
import os
from contextlib import closing

from rota.api.ingest.recorder import Recorder
from rota.api.queries.events import Events, Search
from rota.api.stores.history import Filter
from rota.api.stores.series import Report, SeriesStore
from rota.schemas.base import codec
from rota.schemas.journal import records as journal
from rota.schemas.messages.samples import MetricPoint
from tests.support.core import Core


def test_events_stay_cached_while_facts_come_and_are_read_the_same_afterwards(tmp_path):
    core = Core()
    for number in range(300):
        core.add_node(f"n{number}")
    records = [codec.encode(journal.Claim("test", 0.0)), *journal.pack(0, 1, core.facts)]
    with closing(Recorder(tmp_path / "history.db")) as recorder:
        events = Events(recorder)

        def first_text():
            return events.text(events.forwards(Search(Filter(), None, None), 1).found[0])

        for offset, record in enumerate(records):
            recorder.apply(offset, record)
        text = first_text()
        events.drop_caches_if_idle()
        assert recorder.recent_page(1) and first_text() is text

        events.drop_caches_if_idle()
        assert recorder.recent_page(1) is None
        assert first_text() == text and first_text() is not text


def test_the_series_cache_does_not_grow_with_the_file(tmp_path):
    used_bytes = ctypes.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_memory_used
    with closing(SeriesStore.writing(tmp_path / "series.db")) as store:
        before = used_bytes()
        for time in range(1500):
            store.add_report(
                time, "n1", "1/a", Report(1, 0, None, [MetricPoint(os.urandom(900).hex(), 1.0, 1)])
            )
        assert used_bytes() - before > 2 << 20
        store.commit()
        assert used_bytes() - before < 1 << 19
