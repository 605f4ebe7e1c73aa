"""Grids: many jobs from one description. A job's parameters are computed from its index, never stored."""

import math
import re
from collections.abc import Mapping

from msgspec import Struct

from rota.schemas.base.bounds import Positive, Whole
from rota.schemas.spec.inline_code import shell_text_position


class Values(Struct, tag="values"):
    """A grid axis: one parameter with a list of values."""

    name: str
    values: list[str]

    def __len__(self) -> int:
        return len(self.values)

    def at(self, index: int) -> dict[str, str]:
        return {self.name: self.values[index]}


class Span(Struct, tag="span"):
    """A grid axis: the integers from `first` to `last`, inclusive and `step` apart, padded with zeros to `width`."""

    name: str
    first: Whole
    last: Whole
    width: Whole = 0
    step: Positive = 1

    def __len__(self) -> int:
        return max(0, (self.last - self.first) // self.step + 1)

    def at(self, index: int) -> dict[str, str]:
        return {self.name: str(self.first + index * self.step).zfill(self.width)}


class Rows(Struct, tag="rows"):
    """A grid axis: several parameters that vary together, one row for each step."""

    rows: list[dict[str, str]]

    def __len__(self) -> int:
        return len(self.rows)

    def at(self, index: int) -> dict[str, str]:
        return self.rows[index]


class Copies(Struct, tag="copies"):
    """A grid axis without parameters, which repeats each job `count` times."""

    count: Positive

    def __len__(self) -> int:
        return self.count

    def at(self, index: int) -> dict[str, str]:
        return {}


Axis = Values | Span | Rows | Copies


def size(grid: list[Axis]) -> int:
    return math.prod(len(axis) for axis in grid)


def params(grid: list[Axis], index: int) -> dict[str, str]:
    """The parameters of one job. The last axis varies fastest."""
    found: dict[str, str] = {}
    for axis in reversed(grid):
        index, step = divmod(index, len(axis))
        found = axis.at(step) | found
    return found


def substitute(command: str | list[str], values: Mapping[str, str]) -> str | list[str]:
    """Replace `${name}` in a list. Shell text is left for its shell to expand, so that no value is run as code."""
    if isinstance(command, str) or not values:
        return command
    script = shell_text_position(command)
    return [
        word if at == script else re.sub(r"\$\{(\w+)\}", lambda match: values.get(match[1], match[0]), word)
        for at, word in enumerate(command)
    ]
