"""The finding on a certificate's dates, which gateways and clients both make."""

from datetime import UTC, datetime

from rota.schemas.http.doctor import CERTIFICATE_WARNING_SECONDS, Finding

RENEW = (
    "Renew it, and restart the servers. `rota up` renews its own at each start; "
    "for several servers run `rota provision` again."
)


def expiry_finding(subject: str, expires_at: float, now: float, fix: str = RENEW) -> Finding:
    """`subject` begins a sentence, such as `The gateway's certificate`."""
    day = f"{datetime.fromtimestamp(expires_at, UTC):%Y-%m-%d}"
    if expires_at <= now:
        return Finding("certificates", "error", "certificate_expired", f"{subject} expired on {day}.", fix)
    if expires_at - now < CERTIFICATE_WARNING_SECONDS:
        return Finding("certificates", "warning", "certificate_expiring", f"{subject} expires on {day}.", fix)
    return Finding("certificates", "ok", "certificate", f"{subject} is valid until {day}.")
