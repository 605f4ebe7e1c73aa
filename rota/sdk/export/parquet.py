"""Writing a table as Parquet."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from rota.schemas.http.tables import Column, ColumnType
from rota.sdk.errors import Refused

ROW_GROUP_BYTES = 4 << 20
"""Rows are gathered until they take this much memory, and then written as one row group."""

_TYPES: dict[ColumnType, Any] = {
    "integer": pyarrow.int64(),
    "float": pyarrow.float64(),
    "text": pyarrow.string(),
    "json": pyarrow.string(),
    "time": pyarrow.timestamp("us", "UTC"),
    "map of text": pyarrow.map_(pyarrow.string(), pyarrow.string()),
    "map of float": pyarrow.map_(pyarrow.string(), pyarrow.float64()),
}
_MAX_INTEGER = 2**63 - 1


class ParquetWriter:
    """A `Writer` of one Parquet file, compressed with Zstandard."""

    def __init__(self, path: Path, columns: list[Column], earlier: Path | None) -> None:
        self._columns = columns
        self._schema = pyarrow.schema([(column.name, _TYPES[column.type]) for column in columns])
        # Opened here, since pyarrow would take a path such as `s3:x/…` for an address.
        self._file = path.open("wb")
        repetitive = [column.name for column in columns if column.type == "text"]
        self._writer = pyarrow.parquet.ParquetWriter(
            self._file, self._schema, compression="zstd", use_dictionary=repetitive
        )
        self._batches: list[Any] = []
        self._bytes = 0
        try:
            if earlier:
                self._copy(earlier)
        except BaseException:
            self.close()
            raise

    def add(self, values: list[Sequence[Any]]) -> None:
        arrays = [_array(column.type, each) for column, each in zip(self._columns, values, strict=True)]
        self._gather(pyarrow.RecordBatch.from_arrays(arrays, schema=self._schema))

    def close(self) -> None:
        with self._file, self._writer:
            self._write()

    def _copy(self, earlier: Path) -> None:
        try:
            with earlier.open("rb") as file:
                for batch in pyarrow.parquet.ParquetFile(file).iter_batches(16_384, use_threads=False):
                    self._gather(batch.cast(self._schema))
        except ValueError as error:
            raise Refused(f"{earlier} was changed or damaged ({error}); export into a new folder.") from None

    def _gather(self, batch: Any) -> None:
        self._batches.append(batch)
        self._bytes += batch.nbytes
        if self._bytes >= ROW_GROUP_BYTES:
            self._write()

    def _write(self) -> None:
        batches, self._batches, self._bytes = self._batches, [], 0
        if batches:
            self._writer.write_table(pyarrow.Table.from_batches(batches))


def _array(kind: ColumnType, values: Sequence[Any]) -> Any:
    if kind == "time":
        microseconds = pyarrow.compute.multiply(pyarrow.array(values, pyarrow.float64()), 1e6)
        return pyarrow.compute.round(microseconds).cast(pyarrow.int64()).cast(_TYPES[kind])
    try:
        return pyarrow.array(values, _TYPES[kind])
    except OverflowError:  # a job or a node reported a number past 64 bits, which must not stop the export
        return pyarrow.array(
            [each if abs(each or 0) <= _MAX_INTEGER else None for each in values], _TYPES[kind]
        )
