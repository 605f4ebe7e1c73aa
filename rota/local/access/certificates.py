"""The TLS certificate of Kafka and the gateway: issued by the home's own authority, or supplied by the user."""

import contextlib
import ipaddress
import ssl
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from rota.local.errors import LocalError
from rota.local.files import write_private

AUTHORITY_LIFETIME = timedelta(days=20 * 365)
SERVER_LIFETIME = timedelta(days=825)  # the longest lifetime that Apple's systems accept
CLOCK_ALLOWANCE = timedelta(days=1)

_USAGES = (
    "digital_signature",
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "key_cert_sign",
    "crl_sign",
    "encipher_only",
    "decipher_only",
)


class Identity(NamedTuple):
    """A server's TLS files. `bundle` has the key and then the chain. An `authority` of None means the
    system's.
    """

    bundle: Path
    authority: Path | None


def issue(folder: Path, hosts: Iterable[str]) -> Identity:
    """Issue a server certificate for these hosts. The authority is created only once, since nodes pin it."""
    authority_key, authority = _authority(folder)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _builder(_name("Rota server"), authority.subject, key, SERVER_LIFETIME)
        .add_extension(x509.SubjectAlternativeName([_host(host) for host in dict.fromkeys(hosts)]), False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), True)
        .add_extension(_usage("digital_signature"), True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), False)
        .sign(authority_key, hashes.SHA256())
    )
    write_private(folder / "server.pem", _key_text(key) + _text(certificate) + _text(authority))
    return Identity(folder / "server.pem", folder / "authority.pem")


def adopt(folder: Path, certificate: Path, key: Path, authority: Path | None, host: str) -> Identity:
    """Check the user's own certificate and key, and copy them into one PEM file, as Kafka requires."""
    try:
        private = serialization.load_pem_private_key(key.read_bytes(), password=None)
        chain = x509.load_pem_x509_certificates(certificate.read_bytes())
    except (OSError, ValueError, TypeError) as error:
        raise LocalError(
            f"{certificate} and {key} cannot be used ({str(error).partition('.')[0]}); "
            "give a PEM certificate, and its PEM key without a passphrase."
        ) from None
    if private.public_key() != chain[0].public_key():
        raise LocalError(f"{key} is not the key of {certificate}; give the pair that belongs together.")
    write_private(folder / "server.pem", _key_text(private) + "".join(map(_text, chain)))
    identity = Identity(folder / "server.pem", authority)
    try:
        _verify_by_handshake(identity, host)
    except ssl.SSLCertVerificationError as error:
        raise LocalError(
            f"Nobody would trust {certificate} for {host} ({error.verify_message.rstrip('.')}); "
            "give --advertise a name that it lists, and --tls-authority the authority that signed it."
        ) from None
    return identity


def _verify_by_handshake(identity: Identity, host: str) -> None:
    """Run a TLS handshake in memory, to verify the certificate exactly as a client will."""
    try:
        trusting = ssl.create_default_context(cafile=identity.authority)
    except OSError:
        raise LocalError(
            f"{identity.authority} holds no certificate; set tls_authority to a PEM file."
        ) from None
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(identity.bundle)
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = trusting.wrap_bio(to_client, to_server, server_hostname=host)
    server = serving.wrap_bio(to_server, to_client, server_side=True)
    for side in (client, server, client):  # client hello, server certificate, client verification
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()


def _authority(folder: Path) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    key_path, path = folder / "authority.key", folder / "authority.pem"
    if not path.exists():
        key = ec.generate_private_key(ec.SECP256R1())
        name = _name(f"Rota authority {x509.random_serial_number() % 2**32:08x}")
        certificate = (
            _builder(name, name, key, AUTHORITY_LIFETIME)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
            .add_extension(_usage("key_cert_sign", "crl_sign"), True)
            .sign(key, hashes.SHA256())
        )
        # The key is written first, since the certificate's file marks the pair as complete.
        write_private(key_path, _key_text(key))
        write_private(path, _text(certificate))
    stored = serialization.load_pem_private_key(key_path.read_bytes(), password=None)
    return cast(ec.EllipticCurvePrivateKey, stored), x509.load_pem_x509_certificate(path.read_bytes())


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - CLOCK_ALLOWANCE
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), start, start + lifetime
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _usage(*allowed: str) -> x509.KeyUsage:
    return x509.KeyUsage(**{usage: usage in allowed for usage in _USAGES})


def _key_text(key: PrivateKeyTypes) -> str:
    pkcs8 = serialization.PrivateFormat.PKCS8
    return key.private_bytes(serialization.Encoding.PEM, pkcs8, serialization.NoEncryption()).decode()


def _text(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()
