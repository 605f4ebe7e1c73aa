"""The one place where structs become JSON bytes and back."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import orjson

from rota.schemas.base.ids import NAME_PATTERN

T = TypeVar("T")

NAME_RULE = "up to 128 letters, digits and _ - . @ +, starting with a letter, a digit or _"
_PATTERNS = {
    NAME_PATTERN: f"a name ({NAME_RULE})",
    r"\A[0-9a-f]{64}\Z": "a SHA-256 digest (64 hexadecimal digits in lower case)",
}


class Malformed(ValueError):
    """Bytes or a document that are not the expected type."""


def in_words(error: Exception) -> str:
    """msgspec's message, with what a pattern means in place of its regular expression."""
    text = str(error)
    for pattern, meaning in _PATTERNS.items():
        text = text.replace(f"`str` matching regex {pattern!r}", meaning)
    return text


def to_document(value: object) -> Any:
    """Plain lists and dicts for any struct."""
    return msgspec.to_builtins(value, str_keys=True)


def from_document(document: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(document, kind, str_keys=True)
    except (msgspec.ValidationError, RecursionError) as error:
        raise Malformed(in_words(error)) from None


def encode(value: object) -> bytes:
    return orjson.dumps(to_document(value))


def dump(document: object) -> bytes:
    """Encode plain lists and dicts. This is faster than `encode`, which first converts structs."""
    return orjson.dumps(document)


def parse(data: bytes | str) -> Any:
    """Decode JSON to lists and dicts. NaN and lone surrogates are refused; an integer past 64 bits becomes a float."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        raise Malformed(str(error)) from None


def decode(data: bytes | str, kind: type[T]) -> T:
    return from_document(parse(data), kind)


def decoder(kind: type[T]) -> Callable[[bytes | str], T]:
    """A decoder that is faster than `decode`. Use it only on Rota's own output: it accepts integers past 64 bits."""
    typed = msgspec.json.Decoder(kind).decode

    def read(data: bytes | str) -> T:
        try:
            return typed(data)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Malformed(str(error)) from None

    return read
