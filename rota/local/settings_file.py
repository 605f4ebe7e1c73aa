"""Set keys in rota.toml, and keep the rest of it, comments too, as the user wrote it."""

import json
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rota.config.load import read_file
from rota.local.errors import LocalError
from rota.local.files import write_private


def save_settings(home: Path, values: Mapping[str, Any]) -> Path:
    """Set keys in the home's rota.toml, and return its path. It gets mode 0600, since it may hold passwords."""
    path = home / "rota.toml"
    expected = read_file(home) | dict(values)
    before = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
    after = with_keys(before, values)
    if _parse(after) != expected:
        raise LocalError(f"{path} could not be changed safely, and is as it was; add the keys by hand.")
    write_private(path.resolve(), after)
    return path


def with_keys(text: str, values: Mapping[str, Any]) -> str:
    """Set keys in TOML text: existing ones are replaced in place, and new ones are appended."""
    newline = "\r\n" if "\r\n" in text else "\n"
    left, parts = dict(values), []
    for statement, keys in _statements(text):
        if key := next((key for key in keys if key in left), None):
            parts.append(f"{key} = {_as_toml(left.pop(key))}{_comment(statement)}{newline}")
        else:
            parts.append(statement)
    return "".join(parts) + "".join(f"{key} = {_as_toml(value)}{newline}" for key, value in left.items())


def _statements(text: str) -> Iterator[tuple[str, list[str]]]:
    """Each comment, blank line or assignment with the keys that it sets. A list may span several lines."""
    statement = ""
    for line in text.removesuffix("\n").split("\n") if text else ():
        statement += line + "\n"
        if (parsed := _parse(statement)) is not None:
            yield statement, list(parsed)
            statement = ""


def _comment(statement: str) -> str:
    """The trailing comment of an assignment, if any. A `#` inside a string does not start one."""
    for index, character in enumerate(statement):
        if character == "#" and _parse(statement[:index]) is not None:
            return statement[len(statement[:index].rstrip()) :].rstrip()
    return ""


def _parse(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None


def _as_toml(value: object) -> str:
    """Format a value as TOML. For these types that is JSON's syntax, except that DEL must be escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
