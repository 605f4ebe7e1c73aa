"""How a gateway listens, where it keeps its files, and the tokens it starts with."""

import re
import unicodedata
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from rota.config import Settings, about
from rota.schemas.base.ids import is_name
from rota.schemas.spec.notifications import DEFAULT_CHANNEL, NO_CHANNEL

MIN_TOKEN_CHARACTERS = 16
MAX_TOKEN_CHARACTERS = 512
MAX_CHANNELS = 1000


class GatewaySettings(Settings, frozen=True, kw_only=True):
    """Settings of a gateway: its listener, its storage, and its initial tokens."""

    port: Annotated[int, about("The gateway's port."), Meta(ge=0, le=65535)] = 8642
    listen: Annotated[str, about("The address to listen on. Off loopback, TLS is needed.")] = "127.0.0.1"
    tls_certificate: Annotated[Path | None, about("The PEM certificate chain to serve.")] = None
    tls_key: Annotated[Path | None, about("The PEM private key of that certificate.")] = None
    gateway_dir: Annotated[
        Path | None, about("The gateway's own database and logs. Default: gateway in ROTA_HOME.")
    ] = None
    blobs: Annotated[
        str,
        about(
            "A folder or URL (s3://…) for shipped files, shared by all gateways. Default: blobs in ROTA_HOME."
        ),
    ] = ""
    admin_token: Annotated[str, about("An admin's token, created unless it was revoked.", secret=True)] = ""
    admin_user: Annotated[str, about("The user name of admin_token.")] = "admin"
    agent_token: Annotated[str, about("The token with which agents transfer files.", secret=True)] = ""
    compat: Annotated[
        tuple[Literal["jqueuer", "polyaxon"], ...], about("Also serve this system's routes and gauges.")
    ] = ()
    series_megabytes: Annotated[
        int, about("The most disk that resource series and metric curves take."), Meta(ge=1)
    ] = 2048
    logs_megabytes: Annotated[
        int,
        about(
            "The most disk that a gateway's copy of jobs' output takes. Past it, the largest user's is cut."
        ),
        Meta(ge=1),
    ] = 20_480
    log_archive_megabytes: Annotated[
        int,
        about("The most that one user's compressed logs take in the blob store. 0 archives none."),
        Meta(ge=0),
    ] = 102_400
    max_user_streams: Annotated[
        int,
        about("The most streams of `exec`, `attach`, `forward` and `stack` that a user has open."),
        Meta(ge=0),
    ] = 64
    max_user_connections: Annotated[
        int,
        about("The most WebSockets that a member or viewer has open, and the most requests in progress."),
        Meta(ge=1),
    ] = 500
    gc_minutes: Annotated[
        float,
        about("How often garbage is collected and outputs expire. 0 leaves it to `rota gc`."),
        Meta(ge=0, le=525_600),
    ] = 60
    seal_minutes: Annotated[
        float,
        about("How often a seal of the journal is published, unless nothing has happened. 0 publishes none."),
        Meta(ge=0, le=525_600),
    ] = 1440
    channel: Annotated[
        tuple[str, ...], about("A channel for notifications, as NAME=URL with an Apprise URL.", secret=True)
    ] = ()
    public_url: Annotated[
        str, about("The dashboard's address, for links in notifications. Default: this gateway's own.")
    ] = ""

    def __post_init__(self) -> None:
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise ValueError("tls_certificate and tls_key go together; give both or neither")
        if self.blobs and "://" not in self.blobs and not self.blobs.startswith("/"):
            raise ValueError(f"blobs is {self.blobs!r}; give a folder's absolute path, or a URL")
        if not is_name(self.admin_user):
            raise ValueError(f"admin_user is {self.admin_user!r}; use letters, digits and . @ + - _")
        for name, token in (("ROTA_ADMIN_TOKEN", self.admin_token), ("ROTA_AGENT_TOKEN", self.agent_token)):
            fits = MIN_TOKEN_CHARACTERS <= len(token) <= MAX_TOKEN_CHARACTERS
            if token and not (fits and all("!" <= character <= "~" for character in token)):
                raise ValueError(
                    f"{name} must be {MIN_TOKEN_CHARACTERS} to {MAX_TOKEN_CHARACTERS} ASCII characters, "
                    "without spaces; `openssl rand -hex 24` makes one"
                )
        if self.admin_token and self.admin_token == self.agent_token:
            raise ValueError("ROTA_ADMIN_TOKEN and ROTA_AGENT_TOKEN are the same; give agents their own")
        if self.public_url and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", self.public_url):
            raise ValueError(
                "public_url must be like https://rota.example.org, with no user, token, `?` or `#`"
            )
        _read_channels(self.channel)

    @property
    def channel_urls(self) -> dict[str, str]:
        return _read_channels(self.channel)

    def __repr__(self) -> str:
        return f"GatewaySettings({self.listen}:{self.port})"


def _read_channels(entries: tuple[str, ...]) -> dict[str, str]:
    """Each channel's URL by name. An error names an entry by its place, since any part of it may be a secret."""
    if len(entries) > MAX_CHANNELS:
        raise ValueError(f"channel has over {MAX_CHANNELS:,} entries; name fewer")
    urls: dict[str, str] = {}
    for place, entry in enumerate(entries, 1):
        name, _, url = (part.strip() for part in entry.partition("="))
        name = unicodedata.normalize("NFC", name)
        if not is_name(name) or not re.match(r"[A-Za-z0-9]+://", url):
            raise ValueError(
                f"Entry {place} of channel is not like ops=json://HOST/PATH; in ROTA_CHANNEL, "
                "put double quotes around an entry that holds a comma"
            )
        if name.lower() in (*NO_CHANNEL, *DEFAULT_CHANNEL):
            raise ValueError(f"No channel can be named {name}, which `notify` reads otherwise; rename it")
        if name in urls:
            raise ValueError(f"Entry {place} of channel has the name of an earlier one; rename one")
        urls[name] = url
    return urls
