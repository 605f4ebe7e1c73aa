"""Encryption of the orders topic, which all nodes may read. Each record is encrypted with its node's key."""

import base64
import os
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from rota.schemas.base import codec
from rota.streams.kafka.signatures import derive

_START, _END = b'{"type":"encrypted.v1","data":"', b'"}'
"""Around the base64 of a nonce and the AES-256-GCM ciphertext, so that the record is JSON like all others."""
_NONCE_BYTES = 12


def encrypt(key: str, value: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return b"".join((_START, base64.b64encode(nonce + _cipher(key).encrypt(nonce, value, None)), _END))


def is_encrypted(value: bytes) -> bool:
    return value.startswith(_START)


def decrypt(key: str, value: bytes) -> bytes:
    """Raises `codec.Malformed` if the record was altered, or is for another key."""
    try:
        data = base64.b64decode(value[len(_START) : -len(_END)])
        return _cipher(key).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
    except (InvalidTag, ValueError):
        raise codec.Malformed("it is not encrypted with this node's key") from None


@lru_cache(maxsize=4096)
def _cipher(key: str) -> AESGCM:
    return AESGCM(derive(key, "orders"))
