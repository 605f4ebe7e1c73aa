"""Collect the secrets that this machine holds, so that a bug report can leave them out wherever they appear."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rota.api.stores.history import Filter, HistoryStore
from rota.api.stores.pages import type_key
from rota.config.agent import AgentSettings
from rota.config.gateway import GatewaySettings
from rota.config.redaction import SECRET_NAME
from rota.doctor.home_settings import settings_of
from rota.local.home import Home
from rota.schemas.base import codec
from rota.schemas.base.errors import ReportableError
from rota.schemas.journal.facts import ExperimentSubmitted

MAX_FILE_BYTES = 64 << 20
MAX_HISTORY_SECONDS = 30.0
_LAST_POSITION = 2**62
_HOME_FILES = ("secrets.json", "client.json", "client.previous.json", "run.json")


class KnownSecrets:
    """The values of a home's credentials, of secret variables, and of every `env` in its history."""

    def __init__(self, home: Home) -> None:
        self.values = set(_secrets_in(dict(os.environ)))
        self.gaps: list[str] = []
        """What could not be read, so that its secrets are found only by their form."""
        state, gateway = home.folder / "agent", home.folder / "gateway"
        try:
            agent = settings_of(home, AgentSettings)
            state, gateway = agent.state_folder, settings_of(home, GatewaySettings).gateway_dir or gateway
            for path in agent.secrets_dir.glob("*/*") if agent.secrets_dir else ():
                self.values.add(self._text(path).strip())
        except (ReportableError, OSError):
            self.gaps.append("the settings that say where the data is")
        # rota.toml is read line by line, since a report is most wanted when the file is broken.
        for line in self._text(home.folder / "rota.toml").splitlines():
            key, _, value = line.partition("=")
            self.values.update(_secrets_in({key.strip(): value.strip().split(" #")[0].strip("\"' ")}))
        with suppress(ReportableError, OSError):  # recorded as a gap above
            self.values.update(settings_of(home, GatewaySettings).channel_urls.values())
        for path in (*(home.folder / name for name in _HOME_FILES), *state.glob("*.json")):
            self._add_documents(path, [self._text(path)])
        store = state / "private" / "ledger"
        self._add_documents(store, self._text(store).splitlines())
        self._add_history(gateway / "history.db")

    def _text(self, path: Path) -> str:
        try:
            with path.open("rb") as file:
                return file.read(MAX_FILE_BYTES).decode(errors="replace")
        except (FileNotFoundError, NotADirectoryError):
            return ""
        except OSError:
            self.gaps.append(str(path))
            return ""

    def _add_documents(self, path: Path, texts: list[str]) -> None:
        for text in texts:
            try:
                # The state store ends in zeros, which reserve disk space.
                self.values.update(_secrets_in(json.loads(text.strip("\0") or "{}")))
            except (ValueError, RecursionError):
                self.gaps.append(str(path))

    def _add_history(self, path: Path) -> None:
        """Read the submissions, newest first."""
        deadline, keys = time.monotonic() + MAX_HISTORY_SECONDS, [[type_key(ExperimentSubmitted)]]
        try:
            with closing(HistoryStore.reading(path)) as store:
                first: int | None = _LAST_POSITION
                while first and (first := store.find_page(first - 1, 0, keys, Filter())):
                    if time.monotonic() > deadline:
                        self.gaps.append("the `env` values of the oldest experiments")
                        return
                    for fact in page.facts if (page := store.page(first)) else ():
                        if isinstance(fact, ExperimentSubmitted):
                            self.values.update(_secrets_in(codec.to_document(fact.spec)))
        except Exception as error:  # a damaged page fails in any of three decoders
            cause = "not readable here" if isinstance(error, sqlite3.OperationalError) else "damaged"
            self.gaps.append(f"experiments' `env` values ({path} is {cause})")


def _secrets_in(value: object, is_secret: bool = False) -> Iterator[str]:
    """The strings of a JSON document that lie under a secret's name or under `env`, and its URLs' passwords."""
    if isinstance(value, dict):
        for key, each in value.items():
            is_named = key in ("env", "key", "channel", "ROTA_CHANNEL", "ROTA_JOIN") or bool(
                SECRET_NAME.search(key)
            )
            yield from _secrets_in(each, is_secret or (is_named and not key.lower().endswith("_dir")))
    elif isinstance(value, list):
        for each in value:
            yield from _secrets_in(each, is_secret)
    elif isinstance(value, str):
        if is_secret:
            yield value
        with suppress(ValueError):
            if "://" in value and (password := urlsplit(value).password):
                yield from (password, unquote(password))
