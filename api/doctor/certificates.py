"""Check the dates of certificates: those in a server's files, and those that Kafka's brokers present."""

import socket
import ssl
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rota.api.health.certificates import first_expiry
from rota.schemas.http.doctor import Finding
from rota.schemas.http.expiry import expiry_finding

HANDSHAKE_SECONDS = 3.0
MAX_HANDSHAKES_AT_ONCE = 16


def file_finding(path: Path, host: str) -> Finding:
    if (expires_at := first_expiry(path)) is None:
        message = f"{path} on {host} cannot be read as a PEM certificate."
        return Finding("certificates", "error", "certificate_unreadable", message, "Put the file back.")
    return expiry_finding(f"The certificate in {path} on {host}", expires_at, time.time())


def broker_findings(brokers: Iterable[tuple[str, int]]) -> list[Finding]:
    """The first certificate to expire among the brokers', and each broker that presented none."""
    with ThreadPoolExecutor(MAX_HANDSHAKES_AT_ONCE) as pool:
        asked = {f"{host}:{port}": pool.submit(_presented_expiry, host, port) for host, port in brokers}
    found, expiries = [], {}
    for address, answer in asked.items():
        try:
            expiries[address] = answer.result()
        except (OSError, ValueError) as error:
            message = f"The certificate of Kafka at {address} could not be read ({error})."
            found.append(Finding("certificates", "unknown", "certificate", message, "Check that broker."))
    if expiries:
        first = min(expiries, key=expiries.__getitem__)
        found.append(expiry_finding(f"The certificate of Kafka at {first}", expiries[first], time.time()))
    return found


def _presented_expiry(host: str, port: int) -> float:
    from cryptography import x509  # imported late, to save 10 MB on a cluster without TLS

    # The certificate is not verified, so that an expired one can be read. No data is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with (
        socket.create_connection((host, port), HANDSHAKE_SECONDS) as connection,
        context.wrap_socket(connection, server_hostname=host) as secured,
    ):
        certificate = x509.load_der_x509_certificate(secured.getpeercert(binary_form=True) or b"")
    return certificate.not_valid_after_utc.timestamp()
