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

_MAX_ERROR_PATH_DEPTH = 4
_SEQUENCES = (list, tuple, range)
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class Invalid(ReportableError, ValueError):
    """An experiment is invalid. As text, the error is one sentence with the location, the cause and the fix."""

    def __init__(self, cause: str, path: KeyPath = (), line: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.path = path
        self.line = line
        self.source: str | None = None
        """The name of the file or the flag that the bad value came from."""

    def within(self, *keys: str | int) -> Self:
        """Prefix the error's path with the keys of its parents, and return the error."""
        self.path = (*keys, *self.path)
        return self

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.source, f"line {self.line}" if self.line else ""]))
        sentence = ": ".join(filter(None, [place, _dotted(self.path), self.cause]))
        return sentence if sentence.endswith("?") else sentence + "."


class RepeatedKey(Invalid):
    """A JSON object has a key twice. It has no line number, so a caller may parse again as YAML to get one."""


def _dotted(path: KeyPath) -> str:
    parts = [
        f"[{key}]"
        if isinstance(key, int)
        else "." + (key if re.fullmatch(r"[\w.-]{1,60}", key) else quote(key))
        for key in path
    ]
    return "".join(parts).removeprefix(".")


def nearest(typed: str, choices: Iterable[str]) -> str | None:
    """The choice that is most like a misspelt word, or None if none is close."""
    from difflib import get_close_matches

    word = typed[:200]
    # Comparing with each of 100,000 job names would take seconds, so try only those of similar length.
    alike = sorted(choices, key=lambda choice: (abs(len(choice) - len(word)), choice[:1] != word[:1]))[:2000]
    found = get_close_matches(word, alike, 1) or get_close_matches(word.lower(), alike, 1)
    return found[0] if found else None


def decode(data: bytes) -> str:
    """Decode UTF-8, dropping a byte-order mark and converting all line ends to newlines."""
    if len(data) > MAX_BYTES:
        raise Invalid("it is larger than 32 MiB; use a grid, or split it into several experiments")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid("this is not UTF-8 text; save it again as UTF-8", line=line) from None


def storable(text: str) -> str:
    """Return the text, or raise `Invalid` if it has NUL or invalid UTF-8, which processes and the journal
    cannot take.
    """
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
    """Convert Python values to a document: numbers, booleans and paths become text, tuples and ranges lists."""
    values_left = MAX_VALUES

    def copy(value: object, depth: int) -> Document:
        if isinstance(value, str):
            return storable(value)
        if isinstance(value, _SEQUENCES):
            return [item for _, item in copy_items(enumerate(value), depth)]
        if isinstance(value, Mapping):
            return dict(copy_items(zip(map(_key, value), value.values(), strict=True), depth))
        return _scalar(value)

    def copy_items(items: Iterable[tuple[Any, object]], depth: int) -> Iterator[tuple[Any, Document]]:
        nonlocal values_left
        if depth >= MAX_DEPTH:
            raise too_deep()
        for key, item in items:
            values_left -= 1
            if values_left < 0:
                raise Invalid(
                    f"it holds more than {MAX_VALUES:,} values; use a grid with a range such as 0..99"
                )
            try:
                yield key, copy(item, depth + 1)
            except Invalid as error:
                raise error.within(key) if depth < _MAX_ERROR_PATH_DEPTH else error from None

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
