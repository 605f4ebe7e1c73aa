"""Read CSV files as spreadsheets save them, with any usual delimiter, title rows and number format."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import TypeVar

from rota.schemas.base.units import quote
from rota.specfile.document import Invalid, nearest

T = TypeVar("T")

MAX_BYTES = 128 * 1024 * 1024
MAX_ROWS = 1_000_000
MAX_TITLE_LINES = 20
MAX_COLUMNS_SHOWN = 20

_DELIMITERS = ",;\t|"
_DECIMAL_COMMA = r"(?<![0-9])0,[0-9]|[0-9],([0-9]{1,2}|[0-9]{4,})(?![0-9])"


class Row:
    """One data row of a CSV file, with its cells by column name. Errors name the row and the column."""

    def __init__(self, sheet: "Sheet", number: int, cells: dict[str, str]) -> None:
        self.sheet = sheet
        self.number = number
        self.cells = cells

    def get(self, column: str, read: Callable[[str], T], default: T) -> T:
        return self.need(column, read) if self.cells.get(column) else default

    def need(self, column: str, read: Callable[[str], T]) -> T:
        if not (text := self.cells.get(column)):
            raise self.error(column, "it is empty; give it a value")
        try:
            return read(text)
        except ValueError as error:
            raise self.error(column, error.cause if isinstance(error, Invalid) else str(error)) from None

    def error(self, column: str, cause: str) -> Invalid:
        return self.sheet.error(f"row {self.number}, column {column}: {cause}")


class Sheet:
    """A CSV file. Its header is the first row that names two known columns, ignoring case and spaces."""

    def __init__(self, path: Path, required: tuple[str, ...], optional: Collection[str]) -> None:
        self.path = path
        self.ignored: list[str] = []
        """The names of unknown columns, which are ignored."""
        self._required = required
        self._known = (*required, *optional)
        self._text = self._read()
        self._delimiter, self._header_row = self._find_header()
        # A number such as 0,5 shows that the file uses decimal commas. Then 1.234 is ambiguous, and otherwise
        # 1,234.
        decimal_commas = self._delimiter != "," and re.search(_DECIMAL_COMMA, self._text)
        self._ambiguous_separator = r"\." if decimal_commas else ","

    def error(self, cause: str) -> Invalid:
        error = Invalid(cause)
        error.source = str(self.path)
        return error

    def rows(self) -> Iterator[Row]:
        header: list[str] = []
        number = 0
        try:
            for number, raw in enumerate(self._records(self._delimiter), 1):
                cells = [cell.strip() for cell in raw]
                if number == self._header_row:
                    header = self._columns(cells)
                elif header and any(cells):
                    if number > MAX_ROWS:
                        raise self.error(f"it has more than {MAX_ROWS:,} rows; simulate a part of it")
                    if any(cells[len(header) :]):
                        raise self.error(
                            f"row {number} has more cells than the header; quote any with a separator"
                        )
                    yield Row(self, number, dict(zip(header, cells, strict=False)))
        except csv.Error as error:
            raise self.error(f"row {number + 1} cannot be read ({error}); check its quotes") from None

    def numeric(self, read: Callable[[str], T]) -> Callable[[str], T]:
        """Wrap a reader to accept decimal commas and thousands separators. An ambiguous number is an error."""

        def read_number(text: str) -> T:
            ungrouped = re.sub(r"(?<=[0-9])[ '\u00a0\u202f\u2019](?=[0-9]{3}(?![0-9]))", "", text)
            if re.fullmatch(
                rf"[1-9][0-9]{{0,2}}{self._ambiguous_separator}[0-9]{{3}}(?![0-9])[^.,]*", ungrouped
            ):
                raise ValueError(
                    f"{quote(text)} could be thousands or a fraction; write it like 1234 or 1.2340"
                )
            if re.match(r"[0-9]{1,3}(,[0-9]{3})+[.,][0-9]", ungrouped):
                ungrouped = ungrouped.replace(",", "")
            elif re.match(r"[0-9]{1,3}(\.[0-9]{3})+[.,][0-9]", ungrouped):
                ungrouped = ungrouped.replace(".", "")
            try:
                return read(ungrouped.replace(",", "."))
            except ValueError:
                return read(text)  # fail again, so that the error quotes the cell as typed

        return lambda text: read(text) if text.isdigit() else read_number(text)

    def _read(self) -> str:
        with self.path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise self.error("it is larger than 128 MiB; simulate a part of it")
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise self.error("this is not UTF-8 text; save it again as CSV UTF-8") from None

    def _records(self, delimiter: str) -> Iterator[list[str]]:
        return csv.reader(io.StringIO(self._text, newline=None), delimiter=delimiter, skipinitialspace=True)

    def _find_header(self) -> tuple[str, int]:
        lines = self._text[:65_536].splitlines()[:MAX_TITLE_LINES]
        for number, line in enumerate(lines, 1):
            for delimiter in _DELIMITERS:
                names = [_column(cell) for cell in line.split(delimiter)]
                if sum(name in self._known for name in names) > 1:
                    return delimiter, number
        raise self._no_known_header(lines)

    def _no_known_header(self, lines: list[str]) -> Invalid:
        """The error for a file without a known header. It quotes the first line with the most cells, as
        titles have fewer.
        """
        rows = (
            [cell for cell in line.split(separator) if cell.strip()]
            for line in lines
            for separator in _DELIMITERS
        )
        cells = [cell.strip().strip('"') for cell in max(rows, key=len, default=[])]
        wanted = f"its first row must name the columns {', '.join(self._required)}"
        if not cells:
            return self.error(f"it has no header; {wanted}")
        if any(re.fullmatch("[0-9.,]+", cell) for cell in cells):
            return self.error(f"it has no header, and starts with the values {_listed(cells)}; {wanted}")
        return self._missing_columns(cells)

    def _missing_columns(self, cells: list[str]) -> Invalid:
        names = set(map(_column, cells))
        missing = [f"`{name}`" for name in self._required if name not in names]
        lack = f"column {missing[0]} is" if len(missing) == 1 else f"columns {', '.join(missing)} are"
        return self.error(
            f"the {lack} missing; its header has {_listed([cell for cell in cells if cell])}, and needs "
            f"{', '.join(self._required)} (optional: {', '.join(self._known[len(self._required) :])}); "
            "rename or add columns"
        )

    def _columns(self, cells: list[str]) -> list[str]:
        names = [_column(cell) for cell in cells]
        absent = [name for name in self._known if name not in names]
        if any(name in absent for name in self._required):
            raise self._missing_columns(cells)
        for name, count in Counter(filter(None, names)).items():
            if name in self._known:
                if count > 1:
                    raise self.error(f"the column {quote(name)} is there twice; keep one")
            elif (near := nearest(name, absent)) and _is_variant(name, near):
                raise self.error(
                    f"there is no column {quote(name)}; did you mean `{near}`? "
                    "If not, start its name with x-, and it is ignored"
                )
            else:
                self.ignored.append(name)
        return names


def _is_variant(name: str, known: str) -> bool:
    """Whether a name is a known one misspelt, shortened or qualified: `gups`, `mem` or `num_gpus`.

    Ignoring such a column would change the result. A word that only looks similar, as `notes` to `needs`,
    does not count.
    """
    if name.startswith("x_"):
        return False
    misspelt = sorted(name) == sorted(known) or SequenceMatcher(None, name, known).ratio() >= 0.8
    qualified = known.rstrip("s") in (word.rstrip("s") for word in name.split("_"))
    return (misspelt and name[0] == known[0]) or known.startswith(name) or qualified


def _listed(cells: list[str]) -> str:
    more = f" and {len(cells) - MAX_COLUMNS_SHOWN:,} more" if len(cells) > MAX_COLUMNS_SHOWN else ""
    return ", ".join(map(quote, cells[:MAX_COLUMNS_SHOWN])) + more


def _column(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').strip().casefold())
