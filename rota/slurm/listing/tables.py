"""Slurm's three kinds of table: `%`-formats, named formats, and the columns of the accounting commands."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from rota.slurm.errors import SlurmError
from rota.slurm.syntax.arguments import Options

T = TypeVar("T")
DEFAULT_NAMED_WIDTH = 20
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class Field(NamedTuple, Generic[T]):
    """One thing that squeue or sinfo can print."""

    letter: str
    """Its letter for --format, if it has one."""
    names: str
    """Its names for --Format, separated by spaces."""
    header: str
    read: Callable[[T], object]


class Column(NamedTuple, Generic[T]):
    """A field in a format. A width of 0 fits the value."""

    field: Field[T]
    width: int
    is_right: bool
    suffix: str


def plain(value: object) -> str:
    """A value as text that cannot break a line or steer a terminal."""
    return _CONTROL.sub("?", str(value))


class Format(Generic[T]):
    """The format of squeue or sinfo."""

    def __init__(self, fields: Sequence[Field[T]], options: Options, default: str) -> None:
        self._prefix = ""
        self.columns: list[Column[T]] = []
        if "Format" in options:
            self._read_names(fields, options["Format"])
        elif (text := options.get("format", default)) == "%all":
            self._read_letters(fields, "|".join(f"%{field.letter}" for field in fields if field.letter))
        else:
            self._read_letters(fields, text)

    def _read_letters(self, fields: Sequence[Field[T]], text: str) -> None:
        by_letter = {field.letter: field for field in fields if field.letter}
        self._prefix, *parts = re.split(r"(?<!%)%(?!%)", text)
        for part in parts:
            match = re.fullmatch(r"(\.?)-?([0-9]{0,4})(.?)(.*)", part, re.DOTALL)
            if match is None or match[3] not in by_letter:
                raise SlurmError(f"Invalid format specification: %{part[:20]}")
            suffix = match[4].replace("%%", "%")
            self.columns.append(Column(by_letter[match[3]], int(match[2] or 0), bool(match[1]), suffix))

    def _read_names(self, fields: Sequence[Field[T]], text: str) -> None:
        by_name = {name: field for field in fields for name in field.names.split()}
        for part in filter(None, text.split(",")):
            match = re.fullmatch(r"([^:]*)(:(\.?)([0-9]{0,4})(.*))?", part, re.DOTALL)
            if match is None or (field := by_name.get(match[1].strip().lower())) is None:
                raise SlurmError(
                    f"Invalid format specification: {part[:100]}; the fields are {', '.join(by_name)}"
                )
            width = int(match[4] or 0) if match[2] else DEFAULT_NAMED_WIDTH
            self.columns.append(Column(field, width, bool(match[3]), match[5] or ""))

    def print(self, rows: Iterable[T], *, header: bool) -> None:
        if header:
            self._print_line(column.field.header for column in self.columns)
        for row in rows:
            self._print_line(plain(column.field.read(row)) for column in self.columns)

    def _print_line(self, cells: Iterable[str]) -> None:
        line = self._prefix
        for (_, width, is_right, suffix), cell in zip(self.columns, cells, strict=True):
            cut = cell[: width or None]
            line += (cut.rjust(width) if is_right else cut.ljust(width)) + suffix
        sys.stdout.write(f"{line}\n")


def sort(rows: list[T], order: str, keys: Mapping[str, Callable[[T], object]]) -> None:
    """Sort by a list like `P,t,-p`, in which a minus reverses a key."""
    for sign, letter in reversed(re.findall(r"([-+]?)([^-+,#\s])", order)):
        if letter not in keys:
            raise SlurmError(f"Invalid sort specification: {letter}")
        rows.sort(key=lambda row: _sortable(keys[letter](row)), reverse=sign == "-")


def _sortable(value: object) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (float("inf"), str(value))


class Accounting(Generic[T]):
    """The table of sacct, sacctmgr or sshare. Each field has a width, negative to align it left, and a reader."""

    def __init__(self, fields: Mapping[str, tuple[int, Callable[[T], object]]], format: str) -> None:
        self._columns: list[tuple[str, int, Callable[[T], object]]] = []
        for item in format.replace(",", " ").split():
            typed, percent, width = item.lower().partition("%")
            if typed == "all":
                self._columns += [(name, *field) for name, field in fields.items()]
                continue
            matching = [name for name in fields if name.lower() == typed] or [
                name for name in fields if typed and name.lower().startswith(typed)
            ]
            if not matching or (percent and not re.fullmatch(r"-?[0-9]{0,4}", width)):
                raise SlurmError(f'Invalid field requested: "{item[:100]}"')
            own_width, read = fields[matching[0]]
            self._columns.append((matching[0], int(width) if width.strip("-0") else own_width, read))

    def print(self, rows: Iterable[T], options: Options) -> None:
        """Follows the options `noheader`, `parsable`, `parsable2` and `delimiter`."""
        is_parsable = bool(options.keys() & {"parsable", "parsable2"})
        delimiter = options.get("delimiter", "|") if is_parsable else " "
        end = "\n" if "parsable2" in options else f"{delimiter}\n"
        widths = [width for _, width, _ in self._columns]

        def write(cells: list[str], overflow: str) -> None:
            if not is_parsable:
                cells = [_fitted(cell, width, overflow) for cell, width in zip(cells, widths, strict=True)]
            sys.stdout.write(delimiter.join(cells) + end)

        if "noheader" not in options:
            write([name for name, _, _ in self._columns], "")
            if not is_parsable:
                write(["-" * abs(width) for width in widths], "")
        for row in rows:
            write([plain(read(row)) for _, _, read in self._columns], "+")


def _fitted(cell: str, width: int, overflow: str) -> str:
    if len(cell) > abs(width):
        return cell[: abs(width) - len(overflow)] + overflow
    return cell.rjust(width) if width > 0 else cell.ljust(-width)
