"""What a home remembers from one `rota up` to the next: where its data is, and which flags it was given.

A data location applies until a flag, a variable or rota.toml gives another. Any other flag applies to one
start, and is remembered only so that the next start can warn that it was dropped.
"""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from rota.config.catalog import by_key
from rota.config.load import Setting, given_value
from rota.local.files import fetch, store
from rota.local.home import Home

FILE = "start.json"
DEFAULT_LOCATIONS = {
    "topic_prefix": "rota",
    "blobs": "blobs",
    "gateway_dir": "gateway",
    "state_dir": "agent",
    "outputs": "",  # the default depends on state_dir
}
"""The settings that say where data is, each with its default in the form that `LastStart` stores."""


class LastStart(Struct):
    """The data locations and flags of the last successful `rota up`, kept in start.json."""

    locations: dict[str, str] = {}
    """Data locations by setting; a missing key is unknown. Paths inside the home are relative, so it can be
    moved.
    """
    kafka: str = ""
    """The servers that hold the journal. Empty for the embedded broker."""
    flags: dict[str, Any] = {}
    """The flags that were given, by their key in rota.toml."""


def read(home: Home) -> LastStart:
    """Read start.json. A home from an older release has none, so two locations are taken from run.json."""
    if found := fetch(home.folder / FILE, LastStart):
        return found
    if (run := home.last_run()) is None:
        return LastStart()
    shared = run.shared["server"]
    locations = {key: shared.get(f"ROTA_{key.upper()}") for key in ("topic_prefix", "blobs")}
    return LastStart(
        {key: _stored_form(home, key, value) for key, value in locations.items()},
        kafka="" if run.embedded else shared["ROTA_KAFKA"],
    )


def write(home: Home, start: LastStart) -> None:
    store(home.folder / FILE, start)


def variables(home: Home, start: LastStart) -> dict[str, str]:
    """The remembered data locations as ROTA_* variables, for the `fallback` of `load`. A default is empty."""
    return {
        by_key()[key].variable: "" if value == DEFAULT_LOCATIONS[key] else _full_form(home, key, value)
        for key, value in start.locations.items()
        if key in DEFAULT_LOCATIONS
    }


def locations_with(home: Home, last: LastStart, flags: Mapping[str, Any]) -> dict[str, str]:
    """The data locations in effect: those set now, else those of the last start, else the defaults."""
    given = {key: given_value(by_key()[key], flags) for key in DEFAULT_LOCATIONS}
    chosen = {key: _stored_form(home, key, value) for key, value in given.items() if value is not None}
    return DEFAULT_LOCATIONS | last.locations | chosen


def plain_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, as values of JSON or TOML, with absolute paths."""
    settings = by_key()
    return {
        key: _plain(given_value(settings[key], flags))
        for key, flag in flags.items()
        if flag is not None and flag not in ((), [])
    }


def changes(home: Home, last: LastStart, now: LastStart) -> Iterator[str]:
    """Messages about remembered locations, moved data and dropped flags, which the command line does not
    show.
    """
    settings = by_key()
    for key, location in now.locations.items():
        setting, before = settings[key], last.locations.get(key, location)
        shown = _full_form(home, key, location) or "the default"
        if before != location:
            earlier = _full_form(home, key, before) or "the default"
            yield f"{setting.flag} is now {shown}; the data in {earlier} stays there, and is not used"
        elif location != DEFAULT_LOCATIONS[key] and given_value(setting, now.flags) is None:
            yield f"Using {setting.flag} {shlex.quote(shown)}, where this home's data is"
    if last.locations and now.kafka and not last.kafka:
        yield f"--kafka is now {now.kafka}; the history in {home.kafka} stays there, and is not used"
    dropped = [
        _as_typed(settings[key], value)
        for key, value in last.flags.items()
        if key in settings and key not in DEFAULT_LOCATIONS and _is_dropped(settings[key], value, now)
    ]
    if dropped:
        yield (
            f"Dropped since the last start: {' '.join(dropped)}. "
            "To keep flags, give them to `rota up --save`, which writes them to rota.toml"
        )


def _is_dropped(setting: Setting, value: object, now: LastStart) -> bool:
    """Whether a flag of the last start no longer applies: it is not given, and nothing else sets the same
    value.
    """
    if setting.key in now.flags:
        return False
    given = given_value(setting, {})
    return bool(value != _plain(setting.default if given is None else given))


def _as_typed(setting: Setting, value: object) -> str:
    if isinstance(value, bool):
        return setting.flag if value else f"--no-{setting.flag[2:]}"
    items = value if isinstance(value, list) else [value]
    texts = (str(item).removesuffix(".0") if isinstance(item, float) else str(item) for item in items)
    return " ".join(f"{setting.flag} {shlex.quote(text)}" for text in texts)


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def _stored_form(home: Home, key: str, value: object) -> str:
    if not value:
        return DEFAULT_LOCATIONS[key]
    if not _is_folder(key, str(value)):
        return str(value)
    path = Path(str(value))
    return str(path.relative_to(home.folder) if path.is_relative_to(home.folder) else path)


def _full_form(home: Home, key: str, stored: str) -> str:
    return str(home.folder / stored) if stored and _is_folder(key, stored) else stored


def _is_folder(key: str, value: str) -> bool:
    return key != "topic_prefix" and not (key == "blobs" and "://" in value)
