"""An export's folder under interruptions, and the declaration of its tables."""

import itertools
import json
import os
import zipfile

import pytest
from msgspec import inspect

from rota.api.export import event_values
from rota.api.export.submissions import Submission
from rota.schemas import events, table_reference
from rota.schemas.http.export import JournalCursor, Rows
from rota.schemas.journal import facts
from rota.schemas.messages import reports
from rota.sdk.errors import Refused
from rota.sdk.export import folder as folders
from rota.sdk.export.csv_files import CsvWriter
from rota.sdk.export.folder import Folder, Progress
from rota.sdk.export.parquet import ParquetWriter
from tests.support.analytics import history, query
from tests.support.docs import ROOT

WRITERS = {"parquet": ParquetWriter, "csv": CsvWriter}


def export(path, last, format="parquet"):
    """Commit one row of `events` and of `nodes` for each position up to `last` that the folder lacks."""
    with Folder(path, WRITERS[format]) as folder:
        progress = folder.saved or Progress(
            format=format, projects=[], since=None, first=1, journal=JournalCursor()
        )
        for position in range(progress.journal.position, last + 1):
            for table in ("events", "nodes"):
                folder.add(progress, table, Rows(1, {"position": [position], "of_a_later_release": [0]}))
            progress.journal = JournalCursor(position + 1, 0, "timeline")
            folder.commit(progress)


def positions(path, table="events", format="parquet"):
    if not list(path.glob(f"{table}/*")):
        return []
    return [row["position"] for row in query(f"SELECT position FROM '{path}/{table}/*.{format}' ORDER BY 1")]


@pytest.mark.parametrize("format", WRITERS)
def test_a_kill_at_any_step_leaves_whole_files_and_no_row_twice(tmp_path, monkeypatch, format):
    monkeypatch.setattr(folders, "FULL_ROWS", 2)
    replace = os.replace

    class Killed(BaseException):
        pass

    for fatal in itertools.count():
        path, steps = tmp_path / str(fatal), itertools.count()

        def dying(source, target, steps=steps, fatal=fatal):
            if next(steps) == fatal:
                raise Killed
            replace(source, target)

        with monkeypatch.context() as patched:
            patched.setattr(os, "replace", dying)
            patched.setattr(
                Folder, "_discard_drafts", lambda self: None
            )  # a killed process cleans nothing up
            try:
                export(path, 3, format)
                break
            except Killed:
                pass
        assert positions(path, "events", format) in ([], [1], [1, 2], [1, 2, 3])
        export(path, 4, format)
        assert positions(path, "events", format) == positions(path, "nodes", format) == [1, 2, 3, 4]
        assert sorted(os.listdir(path / "events")) == [f"part-00000{number}.{format}" for number in (1, 2)]
        assert sorted(os.listdir(path / folders.HIDDEN)) == ["lock", "state.json"]
    assert fatal == 15


def test_a_folder_that_is_not_a_whole_export_is_refused(tmp_path):
    (tmp_path / "other" / "jobs").mkdir(parents=True)
    (tmp_path / "other" / "jobs" / "notes.txt").write_text("mine")
    with pytest.raises(Refused, match="is not part of an export"):
        export(tmp_path / "other", 1)

    export(tmp_path, 1)
    (tmp_path / "events" / "part-000001.parquet").write_text("damaged")
    with pytest.raises(Refused, match="changed or damaged"):
        export(tmp_path, 2)
    (tmp_path / "events" / "part-000001.parquet").unlink()
    with pytest.raises(Refused, match="is missing"):
        export(tmp_path, 2)
    (tmp_path / folders.HIDDEN / "state.json").write_text('{"version": 99}')
    with pytest.raises(Refused, match="newer release"):
        export(tmp_path, 2)


def test_a_folder_of_the_first_format_is_still_extended(tmp_path):
    with zipfile.ZipFile(ROOT / "tests" / "golden" / "export-v1.zip") as archive:
        archive.extractall(tmp_path)
    export(tmp_path, 3)
    assert positions(tmp_path) == [1, 2, 3]


def test_the_manual_has_every_column():
    page = (ROOT / "docs" / "tables.md").read_text()
    assert page.endswith(table_reference.reference()), (
        "paste the output of python -m rota.schemas.table_reference"
    )


def test_the_fields_of_events_fit_the_columns_of_the_same_name():
    kinds = {"experiment": inspect.IntType, "attempt": inspect.IntType}
    kinds |= dict.fromkeys(("job", "node", "user", "project"), inspect.StrType)
    for name, shape in events.DATA.items():
        for field in inspect.type_info(shape).fields:
            if field.name in kinds:
                found = {type(each) for each in getattr(field.type, "types", [field.type])}
                assert found - {inspect.NoneType} == {kinds[field.name]}, (name, field.name)


def test_the_fast_rows_of_events_equal_the_general_ones():
    core = history()
    core.submit({"main": {"tasks": [{"name": "first", "command": "true", "count": 2}]}})
    core.take(core.record(core.seats("6/main")[0][0], reports.TaskEnded("6/main", 1, 0, 1, 0, 2.5)))
    core.end("6/main", 1, message="long " * 200, metrics={f"loss{number}": 0.5 for number in range(101)})
    known = {fact.experiment: Submission(0, fact) for fact in core.facts_of(facts.ExperimentSubmitted)}
    for kind, fast in event_values.FAST.items():
        assert core.facts_of(kind)
        for fact in core.facts_of(kind):
            *columns, data = fast(7, fact, known[fact.experiment])
            *expected, expected_data = event_values.of_any(7, fact, known[fact.experiment])
            assert (columns, json.loads(data)) == (expected, json.loads(expected_data))
