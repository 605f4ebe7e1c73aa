"""Facts about the journal itself."""

from rota.schemas.journal.facts.base import BaseFact


class JournalSealed(BaseFact, tag="journal.sealed.v1"):
    """A gateway published the seal of the facts up to `position`, for others to keep. An audit checks it."""

    seal: str
    position: int

    public = True


AboutSeals = JournalSealed
