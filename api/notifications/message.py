"""A message, and what the gateway and its Apprise process exchange."""

from typing import Literal

from msgspec import Struct

Severity = Literal["info", "success", "warning", "failure"]


class Message(Struct):
    """Plain text, which no service may read as markup."""

    title: str
    lines: list[str]
    severity: Severity = "info"
    log: list[str] = []
    """A heading and then a job's last lines. The oldest lines give way where a service limits a message's length."""


class Request(Struct):
    """A message for each URL; or without one, the question of which service each URL is for."""

    urls: list[str]
    message: Message | None = None


class Answer(Struct):
    """What became of one URL. `error` is in Rota's own words, and has no part of the URL."""

    service: str | None = None
    error: str | None = None
