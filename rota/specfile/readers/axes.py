"""The reader of `grid`."""

import re
from functools import partial

from rota.schemas.base.units import quote
from rota.schemas.spec.grid import Axis, Rows, Span, Values
from rota.specfile.document import Document, Invalid
from rota.specfile.readers import values
from rota.specfile.readers.values import under

MAX_AXES = 64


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
        values.only_keys(value, ("lines",))
        raise Invalid("only `rota submit` and the SDK can read `{lines: FILE}`; send the values as a list")
    if not value:
        raise Invalid("this axis has no values, so nothing would run; give at least one")
    if isinstance(value, str):
        return _range_or_value(name, values.text(value))
    if isinstance(value[0], dict):
        return _rows(value)
    return Values(name, [under(at, values.text, item) for at, item in enumerate(value)])


def _range_or_value(name: str, typed: str) -> Axis:
    match = re.fullmatch(r"(-?[0-9]{1,9}) ?\.\. ?(-?[0-9]{1,9})", typed)
    if match and int(match[1]) <= int(match[2]):
        padded = re.match("0[0-9]", match[1])
        return Span(name, int(match[1]), int(match[2]), len(match[1]) if padded else 0)
    if re.search(r"[0-9] ?\.\.+ ?-?[0-9]|^[0-9]+ ?[-:] ?[0-9]+$|,|^range\(", typed):
        raise Invalid(
            f"{quote(typed)} is neither a range nor a list; "
            "write whole numbers from low to high like 0..4, or values in brackets like [0.1, 0.2]"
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
