"""Pagination, and the query parameters that many routes share."""

from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

from rota.api.problems import Problem

T = TypeVar("T")

MAX_LIMIT = 100_000
MAX_POSITION = 2**53

Limit = Annotated[int, Meta(ge=1, le=MAX_LIMIT, description="The most items in one answer.")]
Cursor = Annotated[str, Meta(max_length=1024, description="From the `Link` header of the page before.")]
Time = Annotated[str, Meta(max_length=64, description="RFC 3339, or an age such as `1h`.")]
At = Annotated[str, Meta(max_length=64, description="Answer as at this position or time.")]
Word = Annotated[str, Meta(max_length=256)]
Number = Annotated[int, Meta(ge=0, le=MAX_POSITION)]


class AtQuery(Struct, kw_only=True):
    """The query of a route that can answer for a past instant."""

    at: At | None = None


class PageQuery(Struct, kw_only=True):
    """The query of a paginated route."""

    limit: Limit = 1000
    cursor: Cursor | None = None


class FilterQuery(Struct, kw_only=True):
    """The filters that listings share."""

    since: Time | None = None
    until: Time | None = None
    user: Word | None = None
    project: Word | None = None
    node: Word | None = None


@dataclass
class Paged(Generic[T]):
    """One page of a list. It is sent as a JSON array, with a `Link` header if there is a next page."""

    items: list[T]
    next: str | None = None


def bad_cursor() -> Problem:
    return Problem(422, "The cursor is not one from this list and timeline; start again without it.")


def whole_number(text: str) -> int:
    """Parse a numeric part of a cursor."""
    if not (text.isascii() and text.isdigit() and len(text) <= 16):
        raise bad_cursor()
    return int(text)
