"""Fetch a gateway's certificate authority from the gateway itself, so that the user can check its
fingerprint.
"""

import hashlib
import socket
import ssl
from urllib.parse import urlsplit

from rota.sdk.failures import unreachable
from rota.sdk.transport import CONNECT_SECONDS


def fingerprint(pem: str) -> str:
    """The SHA-256 of the first certificate, as from `openssl x509 -fingerprint -sha256` but without colons."""
    first = pem[pem.index(ssl.PEM_HEADER) : pem.index(ssl.PEM_FOOTER)] + ssl.PEM_FOOTER
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(first)).hexdigest()


def is_trusted(url: str, authority: str | None = None) -> bool:
    """Whether a gateway's certificate verifies against the PEM `authority`, or by default the system's."""
    try:
        _handshake(url, ssl.create_default_context(cadata=authority))
    except ssl.SSLCertVerificationError:
        return False
    return True


def offered_authority(url: str) -> str:
    """The last certificate of the chain that a gateway presents. No data is sent, and nothing is verified."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return _handshake(url, context)[-1]


def _handshake(url: str, context: ssl.SSLContext) -> list[str]:
    parts = urlsplit(url)
    try:
        with (
            socket.create_connection((parts.hostname, parts.port or 443), CONNECT_SECONDS) as connection,
            context.wrap_socket(connection, server_hostname=parts.hostname) as secured,
        ):
            # A private API. It is public only from Python 3.13, where it returns DER instead.
            chain = secured._sslobj.get_unverified_chain()  # type: ignore[attr-defined]
            return [certificate.public_bytes() for certificate in chain]
    except ssl.SSLCertVerificationError:
        raise
    except OSError as error:
        raise unreachable(url, error) from None
