"""Ask every gateway for its findings, merge them, and add those that only a client can make."""

import re
import socket
import ssl
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import datetime
from http import HTTPStatus
from importlib.metadata import version
from typing import NamedTuple
from urllib.parse import urlsplit

from rota.schemas.base.units import format_duration
from rota.schemas.http.doctor import CHECKS, MAX_CLOCK_OFFSET_SECONDS, Diagnosis, Finding, in_order, worst
from rota.schemas.http.expiry import expiry_finding
from rota.schemas.views import Status, timestamp
from rota.sdk.errors import Refused, RotaError, Unreachable
from rota.sdk.login import Login
from rota.sdk.transport import CONNECT_SECONDS, Transport

ANSWER_SECONDS = 20.0
"""It outlasts a gateway's wait for its own start, and then for Kafka."""
GATEWAY_DOWN, NOT_CHECKED = "gateway_down", "not_checked"


class _Answer(NamedTuple):
    """What one gateway said, if it ran its checks, and what the client found on the way."""

    url: str
    diagnosis: Diagnosis | None
    findings: list[Finding]


def diagnose(http: Transport) -> Diagnosis:
    began, urls = time.monotonic(), sorted(http.urls)
    with ThreadPoolExecutor(len(urls)) as pool:
        answers = list(pool.map(_ask, (http.login._replace(url=url) for url in urls)))
    diagnoses = {each.url: each.diagnosis for each in answers if each.diagnosis}
    found = [finding for each in answers for finding in each.findings]
    if not diagnoses:
        return unreached(found, time.monotonic() - began)
    first, *others = sorted(diagnoses.values(), key=_reliability, reverse=True)
    found += [*first.findings, *(each for other in others for each in other.findings if each.server)]
    releases = {url: each.versions.get("gateway", "") for url, each in diagnoses.items()}
    found += _version_findings(releases)
    if any(each.check == "problems" and each.severity != "ok" for each in found):
        found = [each for each in found if (each.check, each.severity) != ("problems", "ok")]
    gateways = ", ".join(sorted(set(releases.values())))
    return Diagnosis(
        severity=worst(found),
        findings=in_order(found),
        time=timestamp(time.time()),
        seconds=round(time.monotonic() - began, 3),
        versions={"client": version("rota"), **first.versions, "gateway": gateways},
        settings=first.settings,
    )


def _reliability(diagnosis: Diagnosis) -> tuple[bool, list[int]]:
    """The cluster's findings are taken from one gateway: one whose state is current, and of the newest release."""
    is_current = not any(each.code in ("gateway_broken", "lag") for each in diagnosis.findings)
    return is_current, list(map(int, re.findall(r"\d{1,9}", diagnosis.versions.get("gateway", ""))))


def unreached(found: list[Finding], seconds: float = 0.0) -> Diagnosis:
    """The diagnosis of a cluster that no gateway has checked, with each check marked as not done."""
    message, fix = (
        "Not checked in the cluster, as no gateway ran its checks.",
        "Mend the problems, and try again.",
    )
    found = found + [Finding(check, "unknown", NOT_CHECKED, message, fix) for check in CHECKS[1:]]
    return Diagnosis(
        severity=worst(found),
        findings=in_order(found),
        time=timestamp(time.time()),
        seconds=round(seconds, 3),
        versions={"client": version("rota")},
        reached=False,
    )


def _ask(login: Login) -> _Answer:
    with closing(Transport(login, patience_seconds=0)) as http:
        http.answer_seconds = ANSWER_SECONDS
        asked_at = time.time()
        try:
            diagnosis = http.call("GET", "/v1/doctor", Diagnosis)
        except RotaError as error:
            return _Answer(login.url, None, list(_failure_findings(http, error)))
        clock = _clock_finding(login.url, diagnosis, asked_at, time.time())
        return _Answer(login.url, diagnosis, [clock, *_certificate_findings(http)])


def _failure_findings(http: Transport, error: RotaError) -> Iterator[Finding]:
    url = http.login.url
    if isinstance(error, Refused) and error.status == HTTPStatus.NOT_FOUND:
        with suppress(RotaError):
            status = http.call("GET", "/v1/status", Status)
            message = f"The gateway at {url} runs {status.version}, which has no doctor."
            yield Finding("versions", "warning", "gateway_version", message, "Upgrade the servers.")
            for problem in status.problems:
                yield Finding.of_error(
                    "problems", "error", problem.kind, problem.message, "See `rota status`."
                )
            if not status.problems:
                yield Finding("problems", "ok", "problems", f"{url} knows of no problem.")
            return
    if isinstance(error, Refused):
        yield Finding.of_error("problems", "error", "refused", f"{url} refused: {error}", "Run `rota login`.")
    elif isinstance(error, Unreachable) and isinstance(error.cause, ssl.SSLCertVerificationError):
        yield Finding.of_error("problems", "error", "certificate_untrusted", str(error), "Run `rota login`.")
    elif isinstance(error, Unreachable) and error.status:
        yield Finding.of_error("problems", "error", "gateway_unready", f"{url}: {error}", "Read its log.")
    else:
        yield Finding.of_error("problems", "error", GATEWAY_DOWN, str(error), "Start it, or read its log.")


def _clock_finding(url: str, diagnosis: Diagnosis, asked_at: float, answered_at: float) -> Finding:
    """As in NTP: the gateway's time is known to within half of the time that the network took."""
    error_s = max(0.0, answered_at - asked_at - diagnosis.seconds) / 2
    offset_s = answered_at - error_s - datetime.fromisoformat(diagnosis.time).timestamp()
    if abs(offset_s) - error_s <= MAX_CLOCK_OFFSET_SECONDS:
        bound = format_duration(max(abs(offset_s) + error_s, 0.1))
        return Finding("clocks", "ok", "client_clock", f"This machine's clock is within {bound} of {url}.")
    side = "ahead of" if offset_s > 0 else "behind"
    return Finding(
        "clocks",
        "warning",
        "client_clock",
        f"This machine's clock is {format_duration(abs(offset_s))} {side} that of {url}.",
        "Turn on time synchronisation on both: `timedatectl set-ntp true`.",
    )


def _certificate_findings(http: Transport) -> Iterator[Finding]:
    """The certificate that this client is shown, which behind a proxy is not the gateway's."""
    url, parts = http.login.url, urlsplit(http.login.url)
    if parts.scheme != "https":
        return
    try:
        with (
            socket.create_connection((parts.hostname, parts.port or 443), CONNECT_SECONDS) as connection,
            http.tls.wrap_socket(connection, server_hostname=parts.hostname) as secured,
        ):
            expires_at = ssl.cert_time_to_seconds(str((secured.getpeercert() or {})["notAfter"]))
    except OSError as error:
        message = f"The certificate of {url} could not be read ({error})."
        yield Finding("certificates", "unknown", "certificate", message, "Try again.")
    else:
        yield expiry_finding(f"The certificate that {url} presents", expires_at, time.time())


def _version_findings(releases: dict[str, str]) -> Iterator[Finding]:
    own = version("rota")
    if len(set(releases.values())) > 1:
        each = ", ".join(f"{release} at {url}" for url, release in releases.items())
        yield Finding(
            "versions", "warning", "gateway_version", f"The gateways run {each}.", "Finish the upgrade."
        )
    elif own != (release := next(iter(releases.values()))):
        message = f"This client runs {own}, and the gateway {release}."
        yield Finding("versions", "warning", "client_version", message, f"Install Rota {release} here.")
    else:
        yield Finding("versions", "ok", "client_version", f"This client runs {own} too.")
