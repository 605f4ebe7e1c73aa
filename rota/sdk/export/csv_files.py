"""Writing a table as CSV: UTF-8, with a header, RFC 3339 times, maps as JSON, and an empty cell for null."""

import csv
import shutil
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from rota.schemas.base import codec
from rota.schemas.base.spreadsheets import is_formula
from rota.schemas.http.tables import Column, ColumnType
from rota.schemas.views import timestamp


def _text(value: str) -> str:
    return f"'{value}" if is_formula(value) else value


def _json(value: object) -> str:
    return codec.dump(value).decode()


_CELLS: dict[ColumnType, Callable[[Any], str]] = {
    "text": _text,
    "time": lru_cache(1024)(timestamp),
    "map of text": _json,
    "map of float": _json,
}


class CsvWriter:
    """A `Writer` of one CSV file."""

    def __init__(self, path: Path, columns: list[Column], earlier: Path | None) -> None:
        if earlier:
            shutil.copyfile(earlier, path)
        self._cells = [_CELLS.get(column.type) for column in columns]
        self._file = path.open("a" if earlier else "w", encoding="utf-8", newline="")
        self._writer = csv.writer(self._file)
        if not earlier:
            self._writer.writerow(column.name for column in columns)

    def add(self, values: list[Sequence[Any]]) -> None:
        cells = [
            [None if value is None else cell(value) for value in column] if cell else column
            for cell, column in zip(self._cells, values, strict=True)
        ]
        self._writer.writerows(zip(*cells, strict=True))

    def close(self) -> None:
        self._file.close()
