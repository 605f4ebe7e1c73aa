"""Turn a network error into `Unreachable`, with a message that gives the cause and the fix."""

import ipaddress
import socket
import ssl
from urllib.parse import urlsplit

from rota.sdk.errors import Unreachable

TLS_PROBE_SECONDS = 2.0

_CHECK_ADDRESS = "check the address in ROTA_URL or `rota login`"
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG", "UNKNOWN_PROTOCOL")
# OpenSSL's X509_V_ERR_* codes.
_NOT_YET_VALID, _EXPIRED, _WRONG_HOST, _WRONG_ADDRESS = 9, 10, 62, 64


def unreachable(url: str, error: Exception, maybe_done: bool = False) -> Unreachable:
    """Build the error for a failed connection to `url`.

    `maybe_done` means that the gateway may have received a request that changes something.
    """
    cause = describe(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return Unreachable(
            f"The certificate of {url} is not trusted ({error.verify_message}); {_certificate_fix(error)}."
        )
    if isinstance(error, ssl.SSLError) and getattr(error, "reason", None) in _NOT_TLS:
        return Unreachable(f"{url} does not use TLS; write its address with http://, or check the port.")
    if maybe_done:
        what = "did not answer in time" if isinstance(error, TimeoutError) else "went away before it answered"
        return Unreachable(
            f"{url} {what} ({cause}); when it is back, see with `rota ls` whether the request took effect."
        )
    if isinstance(error, TimeoutError):
        return Unreachable(
            f"{url} did not answer in time: the gateway is busy or suspended, or the network drops its "
            "packets; try again, and check the load of its machine."
        )
    if isinstance(error, socket.gaierror):
        fix = f"its host name is not known here, so {_CHECK_ADDRESS}"
    elif not isinstance(error, ConnectionRefusedError):
        fix = f"check the network and the gateway's log, and {_CHECK_ADDRESS}"
    elif is_loopback(urlsplit(url).hostname or ""):
        fix = f"start it with `rota up`, or {_CHECK_ADDRESS}"
    else:
        fix = f"no gateway listens there, so start it (under `rota up`, with --listen), or {_CHECK_ADDRESS}"
    return Unreachable(f"The cluster at {url} cannot be reached ({cause}); {fix}.")


def needs_tls(url: str, error: BaseException) -> Unreachable | None:
    """Return an error if an http:// address turns out to be a TLS server, and otherwise None.

    A TLS server closes a plain HTTP connection without a response, just as a crashed one does, so this tries
    a handshake to tell the two apart.
    """
    parts = urlsplit(url)
    if parts.scheme != "http" or not isinstance(error, ConnectionResetError | EOFError):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # safe: this probe sends no data
    try:
        with socket.create_connection((parts.hostname, parts.port or 80), TLS_PROBE_SECONDS) as connection:
            context.wrap_socket(connection).close()
    except OSError:
        return None
    return Unreachable(f"{url} uses TLS; write its address with https://.")


def describe(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or str(error) or type(error).__name__).lower()


def _certificate_fix(error: ssl.SSLCertVerificationError) -> str:
    if error.verify_code in (_NOT_YET_VALID, _EXPIRED):
        return "check this machine's clock, or have an admin renew the certificate"
    if error.verify_code in (_WRONG_HOST, _WRONG_ADDRESS):
        return "use the address that `rota status` shows on the server"
    return "run `rota login` with its authority, or set ROTA_AUTHORITY"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
