"""What a file format must offer to an export."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from rota.schemas.http.tables import Column

Format = Literal["parquet", "csv"]


class Writer(Protocol):
    """Writes one file of a table."""

    def __init__(self, path: Path, columns: list[Column], earlier: Path | None) -> None:
        """Start the file with the rows of `earlier`, which has the same columns."""

    def add(self, values: list[Sequence[Any]]) -> None:
        """Append rows, given as the values of each column."""

    def close(self) -> None: ...
