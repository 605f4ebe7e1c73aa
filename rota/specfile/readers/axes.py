"""The reader of `grid`."""

import re
from functools import partial

from rota.schemas.base.units import quote
from rota.schemas.spec.grid import Axis, Rows, Span, Values
from rota.specfile.document import Document, Invalid
from rota.specfile.readers import values
from rota.specfile.readers.values import under

MAX_AXES = 64
RANGE = r"(-?[0-9]{1,9}) ?\.\. ?(-?[0-9]{1,9})(?: ?\.\. ?([0-9]{1,9}))?"


def grid(value: Document) -> list[Axis]:
    if isinstance(value, list):
        return [_rows(value)]
    given = values.mapping(value, "{lr: [0.1, 0.01], fold: 0..4}")
    if not 0 < len(given) <= MAX_AXES:
        raise Invalid(f"a grid needs from 1 to {MAX_AXES} axes; write it like {{lr: [0.1, 0.01]}}")
    axes = {name: under(name, partial(_axis, name), axis) for name, axis in given.items()}
    seen: set[str] = set()
    for name, axis in axes.items():
        if twice := seen & names(axis):
            raise Invalid(f"{min(twice)!r} is set by an earlier axis too; keep one", (name,))
        seen |= names(axis)
    return list(axes.values())


def names(axis: Axis) -> set[str]:
    """The variables that an axis sets."""
    return {name for row in axis.rows for name in row} if isinstance(axis, Rows) else set(axis.at(0))


def _axis(name: str, value: Document) -> Axis:
    name = values.identifier(name)
    if isinstance(value, dict):
        values.only_keys(value, ("lines", "csv"))
        if len(value) != 1:
            raise Invalid("name one file, like {lines: inputs.txt} or {csv: samples.csv}")
        raise Invalid(
            f"only `rota submit` and the SDK can read `{{{min(value)}: FILE}}`; send the values as a list"
        )
    if not value:
        raise Invalid("this axis has no values, so nothing would run; give at least one")
    if isinstance(value, str):
        return range_or_value(name, values.text(value))
    if isinstance(value[0], dict):
        return _rows(value)
    return Values(name, [under(at, values.text, item) for at, item in enumerate(value)])


def range_or_value(
    name: str, typed: str, instead: str = "values in brackets like [0.1, 0.2]"
) -> Span | Values:
    """Read `0..4`, `0..100..10` or a single value. `instead` is the advice for text that only looks like a range."""
    if match := re.fullmatch(RANGE, typed):
        first, last, step = int(match[1]), int(match[2]), int(match[3] or 1)
        if first > last or not step:
            raise Invalid(
                f"the range {quote(typed)} is empty; write it from low to high, like 0..4 or 0..100..10"
            )
        if 0 < last - first < step:
            raise Invalid(f"the step of {quote(typed)} is longer than the range; write FIRST..LAST..STEP")
        return Span(name, first, last, len(match[1]) if re.match("0[0-9]", match[1]) else 0, step)
    if re.search(r"[0-9] ?\.\.+ ?-?[0-9]|^[0-9]+ ?[-:] ?[0-9]+$|,|^range\(", typed):
        raise Invalid(
            f"{quote(typed)} is neither a range nor a list; "
            f"write whole numbers from low to high like 0..4, or {instead}"
        )
    return Values(name, [typed])


def _rows(rows: list[Document]) -> Rows:
    if not rows:
        raise Invalid("this grid has no rows, so nothing would run; give at least one")
    return Rows([under(at, _row, row) for at, row in enumerate(rows)])


def _row(value: Document) -> dict[str, str]:
    row = values.mapping(value, "{lr: 0.1, batch: 32}")
    return {
        under(name, values.identifier, name): under(name, values.text, item) for name, item in row.items()
    }
