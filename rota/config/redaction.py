"""Remove secrets from text that is to be shared: by their known values, and by what secrets look like."""

import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from rota.config import Settings
from rota.config.load import describe, to_environment

REDACTED = "[redacted]"
MIN_SECRET_CHARACTERS = 4
"""A shorter value, such as the `1` of `DEBUG=1`, cannot be told from other text."""

_SECRET_WORDS = "token|passw|secret|credential|signature|authorization|cookie|(?:api|access|private)[_-]?key"
SECRET_NAME = re.compile(_SECRET_WORDS, re.IGNORECASE)

_ASSIGNED = rf"""(?i:{_SECRET_WORDS})[\w.-]{{0,40}}\\?["']?(?: ?= ?|: ?)"""
_WORDS = r"[a-z]+(?:[-_](?:[a-z]+|\d{1,4}))+(?![\w+=-])"
_QUOTED = r""""(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?"""
# In each pattern the first group is kept, and the rest of the match is replaced.
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
        r"(?m)(^)[A-Za-z0-9+/=]{16,}$(?#a line of a key whose beginning was cut off)",
        r"()rota-join-v\d+\.[\w=-]+",
        r"(://)[^\s@]{1,1024}(?:@[^\s@/]{1,1024})*(?=@)",
        r"(://[^\s?#]{1,2048}[?#])[^\s\"']+",
        r"(?i)(\b(?:bearer|basic) +)[\w.~+/=-]{8,}",
        r"""(?i)(env\\?["']? ?[=:] ?)\{.*""",
        rf"({_ASSIGNED})(?!\[redacted])(?:{_QUOTED}|[^\s,;]+)",
        rf"()(?<![\w+=-])(?!{_WORDS})(?=[\w+=-]{{0,200}}\d)[\w+=-]{{32,}}(?#a long random string)",
    )
]


class Redactor:
    """Replaces the given secrets, also as a log would have escaped them, and whatever else looks like one."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        forms = {form for secret in secrets for form in _forms(secret) if len(form) >= MIN_SECRET_CHARACTERS}
        self._forms = list(forms)

    def text(self, text: str) -> str:
        text = self._without_known(text)
        for pattern in _PATTERNS:
            text = pattern.sub(rf"\1{REDACTED}", text)
        return text

    def document(self, value: object) -> object:
        """Redact each string among the values of a JSON document."""
        if isinstance(value, dict):
            return {key: self.document(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.document(each) for each in value]
        return self.text(value) if isinstance(value, str) else value

    def _without_known(self, text: str) -> str:
        """All places are found before any is replaced, since replacing a secret would hide one that overlaps it."""
        spans = sorted(
            match.span()
            for form in self._forms
            if form in text
            for match in re.finditer(re.escape(form), text)
        )
        pieces, done = [], 0
        for start, end in spans:
            if start >= done:
                pieces += [text[done:start], REDACTED]
            done = max(done, end)
        return "".join([*pieces, text[done:]])


def _forms(secret: str) -> Iterator[str]:
    yield from (line.strip() for line in secret.splitlines())
    yield from (repr(secret)[1:-1], json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
    yield repr(secret.encode(errors="replace"))[2:-1]
    yield quote(secret, safe="", errors="replace")


def shown_settings(*groups: Settings) -> dict[str, str]:
    """The settings that have a value, by key, without secrets and without the credentials in URLs."""
    values, shown = to_environment(*groups), {}
    for setting in (each for group in groups for each in describe(type(group))):
        if value := values.get(setting.variable):
            shown[setting.key] = (
                REDACTED if setting.secret else Redactor().text(value) if "://" in value else value
            )
    return shown
