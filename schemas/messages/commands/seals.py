"""Actions on the journal itself."""

from typing import Annotated

from msgspec import Meta, Struct

from rota.schemas.base.seals import MAX_SEAL_CHARACTERS


class PublishSeal(Struct, tag="publish_seal.v1"):
    """Record a seal that a gateway has computed. The leader hashes nothing."""

    seal: Annotated[str, Meta(max_length=MAX_SEAL_CHARACTERS)]


SealAction = PublishSeal
