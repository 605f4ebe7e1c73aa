"""The job key `after`."""

import re

from rota.schemas.base.ids import Ref
from rota.schemas.base.units import quote
from rota.specfile.document import Document, Invalid
from rota.specfile.readers import values


def _reference(value: Document) -> str:
    """Check a reference's syntax. The gateway later resolves `last`, and checks that the experiment exists."""
    typed = values.word(value)
    experiment, slash, job = typed.partition("/")
    if not re.fullmatch(r"last|[1-9][0-9]{0,14}", experiment):
        raise Invalid(
            f"{quote(typed)} is not another experiment; write it like 41, 41/train or last, "
            "or use `needs` for a job of this file"
        )
    return f"{experiment}/{Ref.of(0, values.name(job)).job}" if slash else experiment


references = values.listed(_reference, commas=True)
