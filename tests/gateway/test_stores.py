"""The gateway's files, without Kafka."""

import asyncio
import os
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.api.ingest import recorder
from rota.api.ingest.curve_limit import trim_curves
from rota.api.ingest.recorder import Recorder
from rota.api.queries import time_travel
from rota.api.readers import series
from rota.api.stores import log_archive, log_eviction, logs
from rota.api.stores.blobs import Blobs
from rota.api.stores.database import open_database, put_rows
from rota.api.stores.log_archive import LogArchive, LogId
from rota.api.stores.logs import LogFile, LogStore
from rota.api.stores.series import FINE_SECONDS, Report, SeriesStore, node_key
from rota.projections.apply import apply
from rota.projections.live import snapshot
from rota.projections.live.state import State
from rota.schemas.base import codec
from rota.schemas.journal import records as journal
from rota.schemas.messages.samples import HostReading, MetricPoint, RankReading, Sample
from tests.support.core import Core

GOLDEN_PACKS = Path(__file__).parent.parent / "golden" / "log-packs-1"
DATA = bytes(range(1, 101))
SPANS = st.lists(st.tuples(st.integers(0, 99), st.integers(1, 30)), max_size=12)


def read_all(file, offset=0):
    found = b""
    while (piece := file.read(offset)).data:
        found, offset = found + piece.data, piece.next_offset
    return found


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(spans=SPANS)
def test_a_log_gives_exactly_the_bytes_up_to_its_first_hole(tmp_path_factory, spans):
    file, written = LogFile(str(tmp_path_factory.mktemp("log") / "main.1.0")), set()
    for start, length in spans:
        file.write(start, DATA[start : start + length])
        written.update(range(start, start + length))
        assert read_all(file) == DATA[: min(set(range(200)) - written)]


def test_a_hole_that_stays_is_marked(tmp_path, monkeypatch):
    file = LogFile(str(tmp_path / "main.1.0"))
    file.write(0, b"head")
    file.write(1000, b"tail")
    monkeypatch.setattr(logs, "GAP_TIMEOUT_SECONDS", -1)
    assert read_all(file) == b"head\n[rota: 996 bytes of output are missing here]\ntail"


@pytest.mark.parametrize("text", [b"a\n\nbcd\nefghijk\n", b"a\nb", b"\n", b"no newline"])
def test_the_last_lines_are_those_that_tail_prints(tmp_path, monkeypatch, text):
    monkeypatch.setattr(logs, "READ_BYTES", 3)
    file = LogFile(str(tmp_path / "main.1.0"))
    file.write(0, text)
    for count in range(1, 6):
        assert read_all(file, file.start_of_last(count)) == b"".join(text.splitlines(True)[-count:])


def test_a_cut_log_keeps_its_ends_and_offsets_and_says_what_is_missing(tmp_path):
    file, data = LogStore(tmp_path).file("t", 1, "ü" * 128, 1, 0), os.urandom(1_000_000)
    counted = sum(file.write(at, data[at : at + 1000], at + 1) for at in range(0, 900_000, 1000))
    assert (
        counted == log_eviction.list_logs(tmp_path / "t/1").size - (tmp_path / "t/1").stat().st_blocks * 512
    )
    file.cut(10_000)
    file.write(900_000, data[900_000:])
    assert read_all(file) == data[:10_000] + logs.missing(10_000, 890_000, logs.CUT).data + data[890_000:]
    file.cut(5000)
    assert read_all(file) == data[:5000] + logs.missing(5000, 995_000, logs.CUT).data + data[995_000:]
    assert log_eviction.list_logs(tmp_path / "t/1").size < 40_000
    assert 495_000 < file.size_at(500_000) <= 500_000


def test_archived_logs_make_room_before_any_output_is_lost(tmp_path):
    files = {name: LogFile(f"{tmp_path}/{name}.1.0") for name in ("archived", "large", "small")}
    for file, size in zip(files.values(), (300_000, 900_000, 50_000), strict=True):
        file.write(0, os.urandom(size))

    def shrink(wanted_bytes):
        log_eviction.shrink(tmp_path, wanted_bytes, {"large.1.0", "small.1.0"})
        return [file.present_bytes for file in files.values()]

    assert shrink(100_000) == [0, 900_000, 50_000]
    assert shrink(100_000) == [0, 2 * log_eviction.KEPT_BYTES, 50_000]
    assert shrink(100_000) == [0, 0, 50_000] and files["large"].size == 900_000
    assert shrink(1_000_000) == [0, 0, 0] and not os.listdir(tmp_path)


@settings(max_examples=50, deadline=None)
@given(SPANS, st.integers(0, 60), st.integers(0, 100), st.integers(0, 5))
def test_an_archived_log_reads_as_its_file_does(tmp_path_factory, spans, kept_bytes, offset, lines):
    folder, text = tmp_path_factory.mktemp("log"), b"line\nlonger line\n\n" * 8
    file, archive = LogFile(str(folder / "main.1.0")), LogArchive(Blobs(str(folder / "blobs")))
    for sent_at, (start, length) in enumerate([(0, 1), *spans], 1):
        file.write(start, text[start : start + length], sent_at)
    file.cut(kept_bytes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logs, "GAP_TIMEOUT_SECONDS", -1)
        patch.setattr(log_archive, "READ_BYTES", 7)
        patch.setattr(log_archive, "_WINDOW_BYTES", 16)
        archive.write("t", 1, {(wanted := LogId("main", 1, 0, 9)): file})
        archived = archive.find("t", 1, wanted)
        assert read_all(archived, offset) == read_all(file, offset)
        assert archived.start_of_last(lines) == file.start_of_last(lines)
        assert archived.size_at(lines) == file.size_at(lines)
        assert archive.find("t", 1, wanted._replace(rank=1)) is None


def test_the_first_format_of_packs_is_still_read():
    archived = LogArchive(Blobs(str(GOLDEN_PACKS))).find("timeline", 1, LogId("train.0", 1, 0, 5))
    assert read_all(archived) == b"gol" + logs.missing(3, 7, logs.CUT).data + b"og\n"
    assert (archived.size_at(99), archived.size_at(100)) == (0, 10)


def test_a_flood_of_metrics_costs_only_its_own_user_points(tmp_path):
    path, limit, owners = tmp_path / "series.db", 400_000, {1: ("ada", "p"), 2: ("eve", "p"), 3: ("eve", "p")}

    async def report(store, job, step):
        store.add_report(step, "n1", job, Report(1, 0, None, [MetricPoint("loss", 0.5, step)]))
        await trim_curves(store, path, limit, owners.get)
        assert not store.shrink(step, limit)

    async def fill(store):
        for step in range(3100):
            await report(store, "1/a" if step < 100 else f"{2 + step % 2}/a", step)

    with closing(SeriesStore.writing(path)) as store:
        asyncio.run(fill(store))
        times = {job: [row.time for row in store.reports(job, 0, 2**62)] for job in ("1/a", "3/a")}
    assert times["1/a"] == list(range(100))
    assert times["3/a"][0] > 2000 and times["3/a"][-1] == 3099


def sample(cores):
    return Sample("n1", "t", 0.0, 10.0, HostReading(cpu_cores=cores), ranks=[RankReading("1/a", 1, 0, cores)])


def stored(store, key):
    rows = []
    while more := store.rows(key, rows[-1][:2] if rows else (-1, ""), 1e18, [], 2**62):
        rows += more
    return rows


def test_old_samples_become_means_and_recent_ones_stay(tmp_path):
    with closing(SeriesStore.writing(tmp_path / "series.db")) as store:
        for time in range(0, 900, 10):
            store.add(time, sample(None if time % 30 == 20 else 1.0 + time % 30 / 5))
        while store.shrink(FINE_SECONDS + 600, 1 << 30):
            pass
        for key, cores in (
            (node_key("n1"), lambda s: s.host.cpu_cores),
            ("1", lambda s: s.ranks[0].cpu_cores),
        ):
            rows = stored(store, key)
            assert [row.time for row in rows] == [0, 300, *range(600, 900, 10)]
            assert [cores(row.sample()) for row in rows[:5]] == pytest.approx([2, 2, 1, 3, None])
        assert rows[0].sample().ranks[0].memory_bytes is None


def test_series_stay_within_their_size_limit(tmp_path):
    path, limit = tmp_path / "series.db", 400_000
    with closing(SeriesStore.writing(path)) as store:
        for time in range(0, 300_000, 60):
            store.add(time, sample(time / 7))
            store.add_report(time, "n1", "1/a", Report(1, 0, None, [MetricPoint("loss", time / 7, time)]))
            while store.shrink(time, limit):
                pass
        store.commit()
        assert stored(store, "1")[-1].time == time
    assert path.stat().st_size < limit


def test_a_long_curve_is_thinned_evenly_and_keeps_its_ends(tmp_path):
    with closing(SeriesStore.writing(tmp_path / "series.db")) as store:
        for time in range(100):
            for rank in (1, 0):
                points = [MetricPoint("loss", rank, 100 * time + step) for step in range(100)]
                store.add_report(time, "n1", "1/a", Report(1, rank, None, points))
        store.commit()
    curve = series.read_curves(tmp_path / "series.db", "1/a", 0, series.ALL_ROWS)["loss"]
    assert [(point.step, point.value) for point in curve] == [
        (step, 0) for step in (*range(0, 10_000, 8), 9999)
    ]


@pytest.mark.parametrize("count", [0, 1, 32, 33, 100])
def test_every_row_is_put_and_the_last_with_a_key_wins(tmp_path, count):
    rows = [(number % 30, number) for number in range(count)]
    schema = "CREATE TABLE pairs (key INTEGER PRIMARY KEY, value INTEGER);"
    with closing(open_database(tmp_path / "pairs.db", 1, schema)) as db:
        put_rows(db, "pairs", rows)
        assert dict(db.execute("SELECT * FROM pairs")) == dict(rows)
        assert db.total_changes == count


def test_a_restart_and_any_past_position_give_the_state_of_a_full_replay(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "CHECKPOINT_FACTS", 150)
    core = Core(validate=False)
    core.add_node("n1")
    core.submit({"a": {"count": 120}})
    while core.running():
        core.end(core.running()[0])
    batches = [core.facts[start : start + 37] for start in range(0, len(core.facts), 37)]
    records = [codec.encode(journal.Claim("test", 0))]
    records += (journal.pack(0, sequence, batch)[0] for sequence, batch in enumerate(batches, 1))
    path, reached = tmp_path / "history.db", 0
    while reached < len(records):
        with closing(Recorder(path)) as each:
            assert each.acceptor.offset == reached
            for offset in range(reached, min(reached + 5, len(records))):
                each.apply(offset, records[offset])
            each.flush()
            reached = each.acceptor.offset
            if reached < len(records):
                each.apply(reached, records[reached])  # lost, as in a crash before the next flush
    SeriesStore.writing(tmp_path / "series.db").close()
    with closing(Recorder(path)) as each:
        assert [fact for _, fact in each.store().facts()] == core.facts
        assert each.store().checkpoint_position(len(core.facts)) > len(core.facts) - 200
    state, dumps = State(), {}
    for fact in core.facts:
        apply(state, fact)
        dumps[state.position] = snapshot.dump(state)
    for position in (1, 184, 185, 186, 256, 257, 700, 300, len(core.facts)):
        instant = time_travel.Instant(path, tmp_path / "series.db", position, None)
        assert time_travel.answer(instant, lambda view: snapshot.dump(view.state)) == dumps[position]
