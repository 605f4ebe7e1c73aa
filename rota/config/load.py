"""Read settings: a flag wins over a ROTA_* variable, which wins over $ROTA_HOME/rota.toml."""

import csv
import io
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

import msgspec
import platformdirs

from rota.config import Settings
from rota.schemas.base.errors import ReportableError

MAX_FILE_BYTES = 1 << 20

S = TypeVar("S", bound=Settings)


class SettingsError(ReportableError, ValueError):
    """A setting that cannot be used. The message names where it came from."""


class Setting(NamedTuple):
    """One setting: its field in a settings class, and its key, flag and variable for users."""

    field: str
    key: str
    type: Any
    default: Any
    description: str
    secret: bool

    @property
    def flag(self) -> str:
        return "--" + self.key.replace("_", "-")

    @property
    def variable(self) -> str:
        return "ROTA_" + self.key.upper()

    @property
    def repeats(self) -> bool:
        return get_origin(self.type.__origin__) is tuple


def describe(cls: type[Settings]) -> list[Setting]:
    """The settings that a class declares, in order."""
    found = []
    for field in msgspec.structs.fields(cls):
        meta = next(item for item in get_args(field.type)[1:] if item.description)
        secret = meta.extra["secret"]
        found.append(
            Setting(field.name, field.encode_name, field.type, field.default, meta.description, secret)
        )
    return found


def home_folder() -> Path:
    """ROTA_HOME, or the platform's data folder."""
    return Path(os.environ.get("ROTA_HOME") or platformdirs.user_data_dir("rota")).expanduser().absolute()


def read_file(home: Path) -> dict[str, Any]:
    """The keys of rota.toml, or none where there is no such file."""
    path = home / "rota.toml"
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SettingsError(f"{path} is larger than 1 MiB; it should hold only settings.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8; save it again as UTF-8.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise SettingsError(f"{path} cannot be read: {error}.") from None


def load(
    cls: type[S], flags: Mapping[str, Any] | None = None, fallback: Mapping[str, str] | None = None
) -> S:
    """Build `cls` from `flags`, in which None means "not given", the environment and the file.

    `fallback` holds variables, as `to_environment` gives them, for what none of those sets.
    """
    home = home_folder()
    in_file = read_file(home)
    values = {}
    for setting in describe(cls):
        if (given := _given(setting, flags or {}, home, in_file)) is not None:
            values[setting.field] = given
        elif text := (fallback or {}).get(setting.variable):
            values[setting.field] = _from_text(setting, text)
    try:
        return cls(**values)
    except ValueError as error:
        raise SettingsError(f"{str(error).rstrip('.')}.") from None


def given_value(setting: Setting, flags: Mapping[str, Any]) -> Any:
    """The value that a flag, a variable or rota.toml gives one setting, or None if none of them sets it."""
    home = home_folder()
    return _given(setting, flags, home, read_file(home))


def _given(setting: Setting, flags: Mapping[str, Any], home: Path, in_file: Mapping[str, Any]) -> Any:
    flag = flags.get(setting.key)
    # A repeated flag that was not given is an empty tuple, or a list once it has been through JSON.
    if flag is not None and flag not in ((), []):
        return _convert(setting, flag, setting.flag, Path())
    if text := os.environ.get(setting.variable):
        return _from_text(setting, text)
    if setting.key in in_file:
        return _convert(setting, in_file[setting.key], f"{setting.key} in {home / 'rota.toml'}", home)
    return None


def to_environment(*settings: Settings) -> dict[str, str]:
    """The variables from which another process loads the same settings."""
    return {
        setting.variable: _as_text(value)
        for group in settings
        for setting in describe(type(group))
        if (value := getattr(group, setting.field)) is not None
    }


def _from_text(setting: Setting, text: str) -> Any:
    value = next(csv.reader([text], skipinitialspace=True)) if setting.repeats else text
    return _convert(setting, value, setting.variable, Path())


def _convert(setting: Setting, value: object, source: str, base: Path) -> Any:
    def to_path(_: type, text: str) -> Path:
        return (base / Path(text).expanduser()).absolute()

    if setting.repeats and isinstance(value, str):
        value = [value]
    try:
        return msgspec.convert(value, setting.type, strict=False, dec_hook=to_path)
    except msgspec.ValidationError as error:
        shown = "" if setting.secret else f" {value!r}"
        raise SettingsError(f"{source} cannot take the value{shown}: {error}.") from None


def _as_text(value: object) -> str:
    if isinstance(value, tuple):
        row = io.StringIO()
        csv.writer(row, lineterminator="").writerow(value)
        return row.getvalue()
    return str(value).lower() if isinstance(value, bool) else str(value)
