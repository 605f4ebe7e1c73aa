"""`{csv: FILE}` in a grid: each row of the file is one step of the axis, and each column a variable."""

import csv
import io
import re
from collections import Counter

from rota.schemas.base.units import plural, quote
from rota.specfile.document import MAX_VALUES, Invalid
from rota.specfile.readers import values

_DELIMITERS = ",;\t|"


def read_rows(text: str) -> list[dict[str, str]]:
    """Parse CSV as spreadsheets save it. Cells stay text, without the white space around them. Raises `Invalid`."""
    lines = text.split("\n")
    skipped = next((at for at, line in enumerate(lines) if line.strip(f" {_DELIMITERS}")), len(lines))
    first = "".join(lines[skipped : skipped + 1])
    if declared := re.fullmatch(r'"?sep=(.)"?', first):  # Excel's way of naming the delimiter
        delimiter, skipped = declared[1], skipped + 1
    else:
        delimiter = max(_DELIMITERS, key=first.count)
    body = io.StringIO("\n".join(lines[skipped:]))
    records = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    header: list[str] = []
    rows: list[dict[str, str]] = []
    try:
        for record in records:
            if not any(cells := [cell.strip() for cell in record]):
                continue
            if not header:
                header = _header(cells)
            elif len(rows) * len(header) > MAX_VALUES:
                raise Invalid(f"it has more than {MAX_VALUES:,} cells; split it")
            else:
                rows.append(_row(header, cells))
    except (csv.Error, Invalid) as error:
        cause = (
            error.cause if isinstance(error, Invalid) else f"it cannot be read ({error}); check its quotes"
        )
        raise Invalid(cause, line=skipped + records.line_num) from None
    if text.count('"') % 2 and rows and any("\n" in cell for cell in rows[-1].values()):
        raise Invalid("a quote is never closed, so the rest of the file would be one cell; close it")
    if not rows:
        raise Invalid("it has no rows below its header, so nothing would run")
    return rows


def _header(cells: list[str]) -> list[str]:
    """The variables' names. A space or a hyphen in a column's name becomes an underscore."""
    names = [re.sub(r"[\s-]+", "_", cell) for cell in cells]
    for name, count in Counter(filter(None, names)).items():
        try:
            values.identifier(name)
        except Invalid as error:
            raise Invalid(f"its first row must name the columns, and {error.cause}") from None
        if count > 1:
            raise Invalid(f"the column {quote(name)} is there twice; rename one")
    return names


def _row(header: list[str], cells: list[str]) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise Invalid("this row has more cells than the header; put quotes around any with a separator")
    if any(header[len(cells) :]):
        raise Invalid(
            f"this row has only {plural(len(cells), 'cell')}; give one for each column, even if empty"
        )
    if any(cell and not name for name, cell in zip(header, cells, strict=False)):
        raise Invalid("this row has a value in a column without a name; name the column, or delete it")
    return {name: cell for name, cell in zip(header, cells, strict=False) if name}
