"""Find and save the cluster's address and the user's token: `client.json`, or ROTA_URL and ROTA_TOKEN."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from rota.fs.atomic import replacing
from rota.sdk.errors import Refused, Unreachable


class Login(NamedTuple):
    """The address and credentials with which a client connects to a cluster."""

    url: str
    """One gateway, or several with commas between them."""
    token: str
    authority: str | None = None
    """The certificate authority to trust instead of the system's: PEM text, or the path of a file."""


def login_file() -> Path:
    if home := os.environ.get("ROTA_HOME"):  # avoids the slow import below
        return Path(home).expanduser() / "client.json"
    from rota.config.load import home_folder

    return home_folder() / "client.json"


def find_login(url: str | None = None, token: str | None = None, authority: str | None = None) -> Login:
    """Resolve the login from the arguments, then the environment, then `client.json`.

    The saved token is used only for the gateways that it was saved with, so it is never sent to another host.
    """
    url = url or os.environ.get("ROTA_URL")
    token = token or os.environ.get("ROTA_TOKEN")
    authority = authority or os.environ.get("ROTA_AUTHORITY")
    if url:  # a dashboard link, which carries the token, is accepted too
        token = token or url.partition("#token=")[2]
        url = ",".join(split_urls(url)) or url
    saved = read_login(login_file())
    if url is None or url == "":
        if saved is None:
            raise Unreachable(
                f"No cluster is known ({login_file()} is missing); "
                "start one with `rota up --detach`, or join one with `rota login URL`."
            )
        url = saved.url
    if saved and set(split_urls(url)) <= set(split_urls(saved.url)):
        token, authority = token or saved.token, authority or saved.authority
    if not token:
        raise Refused(f"There is no token for {url}; set ROTA_TOKEN, or run `rota login {url}`.", 401)
    return Login(url, token.strip(), authority)


def split_urls(text: str) -> list[str]:
    """Split comma-separated URLs, dropping any query or fragment, such as the dashboard's `#token=…`."""
    addresses = re.split("[?#]", text)[0]
    return [url.strip().rstrip("/") for url in addresses.split(",") if url.strip()]


def read_login(path: Path) -> Login | None:
    try:
        saved = json.loads(path.read_bytes())
        login = Login(saved["url"], saved["token"], saved.get("authority"))
        if not all(isinstance(part, str) for part in (login.url, login.token, login.authority or "")):
            raise TypeError
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Refused(f"{path} cannot be read ({error.strerror}); check ROTA_HOME.") from None
    except (ValueError, KeyError, TypeError):
        raise Refused(f"{path} is damaged; remove it and run `rota login URL` or `rota up`.") from None
    return login


def save_login(login: Login, path: Path | None = None) -> None:
    """Write the login file atomically, readable only by its owner."""
    path = path or login_file()
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with replacing(path, 0o600) as file:
        saved = {key: value for key, value in login._asdict().items() if value}
        file.write(json.dumps(saved, indent=2).encode())
