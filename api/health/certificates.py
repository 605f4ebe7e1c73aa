"""Health check for TLS certificates that have expired, or soon will."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from rota.api.health import CERTIFICATE
from rota.schemas.http.doctor import CERTIFICATE_WARNING_SECONDS
from rota.schemas.views import ClusterProblem


def first_expiry(chain: Path) -> float | None:
    """The earliest expiry time in a PEM certificate chain, or None if the file cannot be read."""
    from cryptography import x509  # imported late, to save 10 MB on a cluster without TLS

    try:
        certificates = x509.load_pem_x509_certificates(chain.read_bytes())
    except (OSError, ValueError):
        return None
    return min(certificate.not_valid_after_utc.timestamp() for certificate in certificates)


def certificate_problems(chain: Path, expires_at: float, now: float) -> Iterator[ClusterProblem]:
    if expires_at - now < CERTIFICATE_WARNING_SECONDS:
        verb, day = "expires" if expires_at > now else "expired", datetime.fromtimestamp(expires_at, UTC)
        yield ClusterProblem(
            CERTIFICATE,
            f"The certificate in {chain} {verb} on {day:%Y-%m-%d at %H:%M} UTC; renew it, and restart the "
            "servers. `rota up` renews its own at each start.",
        )
