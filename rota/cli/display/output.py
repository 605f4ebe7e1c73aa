"""Print JSON, tables and CSV, escaping users' text so that no terminal or spreadsheet interprets it."""

import csv
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import click

from rota.schemas.base import codec
from rota.schemas.base.spreadsheets import is_formula

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")

# Control characters, line separators, bidirectional overrides, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Styled(NamedTuple):
    """A cell with a colour, which only terminals get."""

    text: str
    colour: str | None


def safe(text: str) -> str:
    """Escape the characters that a terminal would interpret, newlines included."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def paint(text: str, colour: str | None) -> str:
    """Escape text, and style it with a colour, `dim` or `bold`. `click.echo` drops styles outside a terminal."""
    if colour is None or os.environ.get("NO_COLOR"):
        return safe(text)
    if colour in ("dim", "bold"):
        return click.style(safe(text), dim=colour == "dim" or None, bold=colour == "bold" or None)
    return click.style(safe(text), fg=colour)


def say(text: str = "") -> None:
    """Print one escaped line of the command's result on stdout."""
    click.echo(safe(text))


def note(text: str = "") -> None:
    """Print one escaped line on stderr: a warning, progress, or a hint at what to do next."""
    click.echo(safe(text), err=True)


def print_json(value: object) -> None:
    """Print a value as one line of JSON."""
    sys.stdout.flush()
    sys.stdout.buffer.write(codec.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    click.echo("\n".join(table(header, rows)))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Aligned lines. A heading that starts with `>` aligns its column right; an empty column is left out."""
    body = [[_cell(value) for value in row] for row in rows]
    heading = [Styled(name.removeprefix(">"), "dim") for name in header]
    shown = [column for column in range(len(header)) if not body or any(row[column].text for row in body)]
    lines = [heading, *body] if any(header) else body
    widths = {column: max((width(row[column].text) for row in lines), default=0) for column in shown}

    def pad(cell: Styled, column: int) -> str:
        gap = " " * (widths[column] - width(cell.text))
        text = paint(*cell) if cell.text else ""
        return gap + text if header[column].startswith(">") else text + gap

    return ["  ".join(pad(row[column], column) for column in shown).rstrip() for row in lines]


def fields(pairs: Iterable[tuple[str, object]]) -> list[str]:
    """Aligned lines of a label and a value, without those whose value is empty."""
    return table(("", ""), [(Styled(label, "dim"), value) for label, value in pairs if _cell(value).text])


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_csv_cell, header))
    writer.writerows(map(_csv_cell, row) for row in rows)


def width(text: str) -> int:
    """How many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _cell(value: object) -> Styled:
    if isinstance(value, Styled):
        return Styled(safe(value.text), value.colour)
    return Styled(
        "" if value is None else safe(f"{value:g}" if isinstance(value, float) else str(value)), None
    )


def _csv_cell(value: object) -> Any:
    """Escape a CSV cell so that no spreadsheet runs it as a formula. Numbers are unchanged."""
    if not isinstance(value, str):
        return value
    return "'" * is_formula(value) + safe(value)
