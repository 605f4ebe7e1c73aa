"""Events about the journal itself."""

from msgspec import Struct


class JournalSealed(Struct):
    """The seal of the facts up to `position`. Keep it outside the cluster, for `rota audit --seal`."""

    seal: str
    position: int


SEAL_DATA: dict[str, type[Struct]] = {"rota.journal.sealed.v1": JournalSealed}
