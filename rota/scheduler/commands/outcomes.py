"""The type that command handlers return."""

from collections.abc import Generator

from rota.schemas.journal.facts import Fact, Outcome

Decision = Generator[Fact, None, Outcome]
"""Yields a command's facts, and returns its outcome. A refusal comes before any fact, so it changes nothing."""
