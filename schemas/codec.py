"""The one place where structs become JSON bytes and back."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import orjson

T = TypeVar("T")


class Malformed(ValueError):
    """Bytes or a document that are not the expected type."""


def to_document(value: object) -> Any:
    """Plain lists and dicts for any struct."""
    return msgspec.to_builtins(value, str_keys=True)


def from_document(document: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(document, kind, str_keys=True)
    except (msgspec.ValidationError, RecursionError) as error:
        raise Malformed(str(error)) from None


def encode(value: object) -> bytes:
    return orjson.dumps(to_document(value))


def dump(document: object) -> bytes:
    """Quicker than `encode`, for what is plain lists and dicts already."""
    return orjson.dumps(document)


def parse(data: bytes | str) -> Any:
    """Plain lists and dicts. NaN and lone surrogates are refused; an integer past 64 bits becomes a float."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        raise Malformed(str(error)) from None


def decode(data: bytes | str, kind: type[T]) -> T:
    return from_document(parse(data), kind)


def decoder(kind: type[T]) -> Callable[[bytes | str], T]:
    """Quicker than `decode`, for what Rota wrote itself: it lets an integer past 64 bits through."""
    typed = msgspec.json.Decoder(kind).decode

    def read(data: bytes | str) -> T:
        try:
            return typed(data)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Malformed(str(error)) from None

    return read
