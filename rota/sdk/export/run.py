"""One run of an export: check that it fits the folder, fetch what is new, and commit it in steps."""

import time
from collections.abc import Callable
from pathlib import Path

from rota.schemas.base.units import quote
from rota.schemas.http import tables
from rota.schemas.http.export import Exported, JournalCursor, Plan, Rows, SeriesCursor, SeriesRequest
from rota.schemas.views import timestamp
from rota.sdk.errors import Refused, Unreachable
from rota.sdk.export import source
from rota.sdk.export.csv_files import CsvWriter
from rota.sdk.export.folder import Folder, Progress
from rota.sdk.export.formats import Format, Writer
from rota.sdk.transport import Transport

COMMIT_FACTS = 1_000_000
"""The most facts between two commits, and so the most work that a kill can lose."""
COMMIT_READINGS = 1_000_000
FOLLOW_SECONDS = 5.0

Listener = Callable[[Exported], None]


def export(
    http: Transport, path: Path, format: Format, since: str | None, follow: bool, on_commit: Listener | None
) -> Exported:
    writer = _writer(format)
    plan = source.plan(http, since, JournalCursor())  # before the folder is made, in case this is refused
    with Folder(path, writer) as folder:
        if folder.saved:
            plan = source.plan(http, since, folder.saved.journal)
        progress = _progress(folder, plan, format)
        run = _Run(http, folder, progress, on_commit)
        run.catch_up(plan)
        while follow:
            time.sleep(FOLLOW_SECONDS)
            try:
                run.catch_up(source.plan(http, None, progress.journal))
            except Unreachable:  # the cursors match the drafts, so the next round goes on from here
                continue
        return run.total()


def _writer(format: Format) -> type[Writer]:
    if format == "csv":
        return CsvWriter
    if format != "parquet":
        raise Refused(f"There is no format {quote(format)}; use parquet or csv.")
    from rota.sdk.export.parquet import ParquetWriter

    return ParquetWriter


def _progress(folder: Folder, plan: Plan, format: Format) -> Progress:
    """Where to go on. Raises `Refused` if this run would give other rows than those that the folder began with."""
    if (saved := folder.saved) is None:
        first = plan.start.position
        return Progress(
            format=format, projects=plan.projects, since=plan.since, first=first, journal=plan.start
        )
    if saved.format != format:
        cause, fix = f"is in the format {saved.format}", f"give --format {saved.format}"
    elif saved.projects != plan.projects:
        cause = f"has {_scope(saved.projects)}, but this token sees {_scope(plan.projects)}"
        fix = "use a token with the same projects"
    elif plan.since is not None and saved.since is not None and plan.start.position < saved.first:
        cause, fix = f"begins at {timestamp(saved.since)}, and cannot grow backwards", "leave out --since"
    else:
        return saved
    raise Refused(f"The export in {folder.path} {cause}; {fix}, or export into a new folder.", 409)


def _scope(projects: list[str]) -> str:
    return f"only {', '.join(projects)}" if projects else "all projects"


class _Run:
    def __init__(
        self, http: Transport, folder: Folder, progress: Progress, on_commit: Listener | None
    ) -> None:
        self._http, self._folder, self._progress, self._on_commit = http, folder, progress, on_commit
        self._added = dict.fromkeys(tables.TABLES, 0)
        self._committed = progress.journal.position

    def total(self) -> Exported:
        return Exported(dict(self._added), self._progress.journal.position - 1)

    def catch_up(self, plan: Plan) -> None:
        progress = self._progress
        for chunk in source.journal_chunks(self._http, plan, progress.journal):
            for table, rows in chunk.tables.items():
                self._add(table, rows)
            progress.journal = chunk.cursor
            if chunk.cursor.position - self._committed >= COMMIT_FACTS:
                self._commit()
        for table in ("metrics", "resources"):
            request = SeriesRequest(plan.timeline, progress.series.get(table, SeriesCursor()), progress.since)
            committed = self._added[table]
            for readings in source.series_chunks(self._http, table, request):
                self._add(table, readings.rows)
                progress.series[table] = readings.cursor
                if self._added[table] - committed >= COMMIT_READINGS:
                    self._commit()
                    committed = self._added[table]
        if self._folder.has_drafts or progress.journal.position > self._committed or not progress.commits:
            self._commit()

    def _add(self, table: str, found: Rows) -> None:
        if found.count and table in self._added:  # a newer gateway may have more tables
            self._folder.add(self._progress, table, found)
            self._added[table] += found.count

    def _commit(self) -> None:
        self._folder.commit(self._progress)
        self._committed = self._progress.journal.position
        if self._on_commit:
            self._on_commit(self.total())
