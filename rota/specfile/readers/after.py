"""The job key `after`."""

import re
from typing import get_args

from rota.schemas.base.ids import Ref
from rota.schemas.base.units import quote
from rota.schemas.spec.experiment import Condition
from rota.specfile.document import Document, Invalid
from rota.specfile.readers import values

_condition = values.choice(*get_args(Condition))


def _reference(value: Document) -> tuple[str, str | None]:
    """Check a reference's syntax. The gateway later resolves `last`, and checks that the experiment exists."""
    typed, colon, condition = values.word(value).partition(":")
    experiment, slash, job = typed.partition("/")
    if not re.fullmatch(r"last|[1-9][0-9]{0,14}", experiment):
        raise Invalid(
            f"{quote(typed)} is not another experiment; write it like 41, 41/train or last, "
            "or use `needs` for a job of this file"
        )
    ref = f"{experiment}/{Ref.of(0, values.name(job)).job}" if slash else experiment
    return ref, _condition(condition) if colon else None


def references(value: Document) -> dict[str, str | None]:
    """Each reference, with its own condition if it has one."""
    found: dict[str, str | None] = {}
    for ref, condition in values.listed(_reference, commas=True)(value):
        if found.setdefault(ref, condition) != condition:
            raise Invalid(f"{ref} has two conditions; keep one")
    return found
