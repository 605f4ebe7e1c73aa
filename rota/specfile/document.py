"""Documents: nested dicts and lists whose scalars are text, exactly as typed, or None."""

import json
import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from rota.schemas.base.errors import ReportableError
from rota.schemas.base.units import quote

MAX_BYTES = 32 * 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 5_000_000

Document = Any
KeyPath = tuple[str | int, ...]

_NAMED_DEPTH = 4
_SEQUENCES = (list, tuple, range)
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class Invalid(ReportableError, ValueError):
    """An experiment that is refused. As text it is one sentence: the place, the cause and the fix."""

    def __init__(self, cause: str, path: KeyPath = (), line: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.path = path
        self.line = line
        self.source: str | None = None
        """The file, or the flag."""

    def within(self, *keys: str | int) -> Self:
        """The same error, seen from further up the document."""
        self.path = (*keys, *self.path)
        return self

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.source, f"line {self.line}" if self.line else ""]))
        sentence = ": ".join(filter(None, [place, _dotted(self.path), self.cause]))
        return sentence if sentence.endswith("?") else sentence + "."


class RepeatedKey(Invalid):
    """JSON's parser knows no lines, so a caller with a file may look for them."""


def _dotted(path: KeyPath) -> str:
    parts = [
        f"[{key}]"
        if isinstance(key, int)
        else "." + (key if re.fullmatch(r"[\w.-]{1,60}", key) else quote(key))
        for key in path
    ]
    return "".join(parts).removeprefix(".")


def nearest(typed: str, choices: Iterable[str]) -> str | None:
    """The choice that was probably meant."""
    from difflib import get_close_matches

    word = typed[:200]
    # Comparing with each of 100,000 job names would take seconds, so try only those of a like length.
    alike = sorted(choices, key=lambda choice: (abs(len(choice) - len(word)), choice[:1] != word[:1]))[:2000]
    found = get_close_matches(word, alike, 1) or get_close_matches(word.lower(), alike, 1)
    return found[0] if found else None


def decode(data: bytes) -> str:
    """UTF-8, without its byte-order mark, and with every kind of line end as a newline."""
    if len(data) > MAX_BYTES:
        raise Invalid("it is larger than 32 MiB; use a grid, or split it into several experiments")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid("this is not UTF-8 text; save it again as UTF-8", line=line) from None


def storable(text: str) -> str:
    """The text, unless it holds what no process or journal can carry."""
    if found := _UNSTORABLE.search(text):
        what = "a NUL character" if found[0] == "\x00" else "bytes that are not UTF-8"
        raise Invalid(f"{quote(text)} holds {what}; use plain UTF-8 text")
    return text


def too_deep(line: int | None = None) -> Invalid:
    return Invalid(f"it is nested more than {MAX_DEPTH} deep; no key needs that", line=line)


def read_json(text: str) -> Document:
    try:
        parsed = json.loads(
            text, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_unique
        )
    except json.JSONDecodeError as error:
        raise Invalid(
            f"this is not valid JSON ({error.msg}, column {error.colno})", line=error.lineno
        ) from None
    except RecursionError:
        raise too_deep() from None
    return from_python(parsed)


def _unique(pairs: list[tuple[str, Document]]) -> dict[str, Document]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise RepeatedKey(f"the key {quote(key)} is given twice; keep one")
            seen.add(key)
    return mapping


def from_python(value: object) -> Document:
    """A copy in which numbers, booleans and paths are text, and tuples and ranges are lists."""
    room = MAX_VALUES

    def copy(value: object, depth: int) -> Document:
        if isinstance(value, str):
            return storable(value)
        if isinstance(value, _SEQUENCES):
            return [item for _, item in copy_items(enumerate(value), depth)]
        if isinstance(value, Mapping):
            return dict(copy_items(zip(map(_key, value), value.values(), strict=True), depth))
        return _scalar(value)

    def copy_items(items: Iterable[tuple[Any, object]], depth: int) -> Iterator[tuple[Any, Document]]:
        nonlocal room
        if depth >= MAX_DEPTH:
            raise too_deep()
        for key, item in items:
            room -= 1
            if room < 0:
                raise Invalid(
                    f"it holds more than {MAX_VALUES:,} values; use a grid with a range such as 0..99"
                )
            try:
                yield key, copy(item, depth + 1)
            except Invalid as error:
                raise error.within(key) if depth < _NAMED_DEPTH else error from None

    return copy(value, 0)


def _key(key: object) -> str:
    return storable(key) if isinstance(key, str) else _scalar(key) or "null"


def _scalar(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, os.PathLike):
        return storable(os.fsdecode(value))
    if isinstance(value, numbers.Number):
        return str(value)
    raise Invalid(f"a {type(value).__name__} cannot be submitted; use text, numbers, lists and dicts")
