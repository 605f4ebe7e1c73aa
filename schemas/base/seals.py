"""A seal: one string that stands for the first facts of a history. People keep seals, so their form never changes.

    seal1-POSITION-HASH-CHECK

HASH is the first 160 bits of the SHA-256 of the first POSITION facts, each as the journal stored it and followed by a
newline. CHECK is a CRC-16 of all before it, by which a mistyped seal is told from a history that differs.
"""

import binascii
import re
from typing import NamedTuple, Self

from rota.schemas.base.units import quote

HASH_CHARACTERS = 40
MAX_SEAL_CHARACTERS = 256

_FORM = re.compile(rf"seal1-([1-9][0-9]{{0,15}})-([0-9a-f]{{{HASH_CHARACTERS}}})-[0-9a-f]{{4}}")


class Seal(NamedTuple):
    """A position in the journal, and the hash of the facts up to and including it."""

    position: int
    hash: str

    def __str__(self) -> str:
        text = f"seal1-{self.position}-{self.hash}"
        return f"{text}-{binascii.crc_hqx(text.encode(), 0xFFFF):04x}"

    @classmethod
    def parse(cls, given: str) -> Self:
        """Raises ValueError, with the cause and the fix, for text that no audit printed."""
        text = given.strip().lower()
        if re.match(r"seal([2-9]|[1-9][0-9]+)-", text):
            raise ValueError(f"{quote(given)} is a seal of a newer release; upgrade Rota")
        if not (found := _FORM.fullmatch(text)):
            raise ValueError(
                f"{quote(given)} is not a seal, which looks like seal1-POSITION-HASH-CHECK; copy all of it"
            )
        if str(seal := cls(int(found[1]), found[2])) != text:
            raise ValueError(
                "the seal is mistyped, since its last four digits do not fit the rest; copy it again"
            )
        return seal
