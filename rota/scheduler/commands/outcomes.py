"""How a command is decided: facts, and then an outcome."""

from collections.abc import Generator

from rota.schemas.journal.facts import Fact, Outcome

Decision = Generator[Fact, None, Outcome]
"""A refusal is returned before the first fact, so a refused command changes nothing."""
