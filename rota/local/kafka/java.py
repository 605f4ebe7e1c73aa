"""Find Java and Maven, or install them from conda-forge into the cache."""

import asyncio
import os
import re
import shutil
import ssl
import subprocess
import warnings
from collections.abc import Callable
from pathlib import Path

from rota.local.errors import LocalError

MIN_JAVA_VERSION = 17
PACKAGES = ["openjdk 21.*", "maven 3.*"]

Say = Callable[[str], None]


def find_java(cache: Path, say: Say) -> Path:
    """The first Java that is new enough: from JAVA_HOME, from the PATH, or else one installed in the cache."""
    java_home = os.environ.get("JAVA_HOME")
    for found in (java_home and shutil.which("java", path=f"{java_home}/bin"), shutil.which("java")):
        if found and _version(found) >= MIN_JAVA_VERSION:
            return Path(found).resolve()
    return _tools(cache, say) / "lib/jvm/bin/java"


def find_maven(cache: Path, say: Say) -> Path:
    found = shutil.which("mvn")
    return Path(found) if found else _tools(cache, say) / "bin/mvn"


def maven_environment(java: Path, cache: Path) -> dict[str, str]:
    """Variables that make Maven run on this Java."""
    environment = dict(os.environ)
    if java.parent.name == "bin":  # a real JDK folder, not a version manager's shim
        environment["JAVA_HOME"] = str(java.parent.parent)
    if java.is_relative_to(cache) and (store := _system_trust_store()):
        # The Java in the cache has its own trust store, which lacks the certificate authority of a company's
        # proxy or mirror. Give it the system's instead.
        (cache / "authorities.p12").write_bytes(store)
        environment["JAVA_TOOL_OPTIONS"] = " ".join(
            [
                f'-Djavax.net.ssl.trustStore="{cache / "authorities.p12"}"',
                os.environ.get("JAVA_TOOL_OPTIONS", ""),
            ]
        )
    return environment


def _system_trust_store() -> bytes | None:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    with warnings.catch_warnings(action="ignore"):  # some old root certificates cause deprecation warnings
        trusted = ssl.create_default_context().get_ca_certs(binary_form=True)
        entries = [pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(der), None) for der in trusted]
    return pkcs12.serialize_java_truststore(entries, NoEncryption()) if entries else None


def _version(java: str) -> int:
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    found = re.search(r'version "(\d+)', banner)
    return int(found[1]) if found else 0


def _tools(cache: Path, say: Say) -> Path:
    prefix = cache / "tools"
    done = prefix / "complete"
    if not done.exists():
        say(f"Installing Java and Maven from conda-forge into {prefix} (once, about 600 MB)")
        try:
            asyncio.run(_install(prefix, cache / "packages"))
        except Exception as error:  # rattler's exceptions have no common base class
            reason = str(error).strip().partition("\n")[0]
            raise LocalError(
                f"Kafka needs Java {MIN_JAVA_VERSION} or later and Maven, and fetching them failed "
                f"({reason}); install them (apt install default-jre-headless maven), or use --kafka."
            ) from None
        done.touch()
    return prefix


async def _install(prefix: Path, packages: Path) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=packages, show_progress=False)
