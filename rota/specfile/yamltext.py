"""Build a document from YAML parser events, which keep scalars as typed, line numbers and repeated keys."""

from typing import Any, NamedTuple

import yaml

from rota.schemas.base.units import quote
from rota.specfile.document import (
    MAX_BYTES,
    MAX_DEPTH,
    MAX_VALUES,
    Document,
    Invalid,
    KeyPath,
    storable,
    too_deep,
)

_PLAIN_TAGS = {None, "!"} | {
    f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "seq", "map", "merge")
}
_QUOTE_IT = "put quotes around text that holds `: `, `${...}` or brackets"
_FIXES = {
    "mapping values are not allowed": f"check the indentation, and {_QUOTE_IT}",
    "expected ','": f"close each bracket, and {_QUOTE_IT}",
    "unknown escape": "use single quotes around text with backslashes",
    "end of stream": "close the quote or bracket",
    "tab": "indent with spaces, not tabs",
    "cannot start any token": "indent with spaces, not tabs, and put quotes around text that starts with @, % or `",
}


class _Anchored(NamedTuple):
    value: Document
    values: int
    characters: int


def read_yaml(text: str) -> Document:
    parser = yaml.CSafeLoader(text)
    try:
        return _Builder(parser).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise Invalid("it holds a control character; save it as plain UTF-8 text", line=line) from None
    finally:
        parser.dispose()


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> Invalid:
    problem = error.problem or ""
    if "nesting depth" in problem:  # libyaml reads ahead, and may hit its own depth limit first
        return too_deep()
    fix = next(
        (fix for sign, fix in _FIXES.items() if sign in problem), "check the indentation and the quotes"
    )
    if text.lstrip().startswith("```"):
        fix = "remove the ``` lines around it"
    elif ":\xa0" in text or "\n\xa0" in text:
        fix = "replace its non-breaking spaces with plain ones"
    left_open = "end of stream" in problem or "expected ':'" in problem or "expected ','" in problem
    mark = (left_open and error.context_mark) or error.problem_mark
    return Invalid(f"this is not valid YAML ({problem}); {fix}", line=mark.line + 1 if mark else None)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    """Builds a document from parser events.

    Each alias counts its anchor's full size towards the limits, so a small file cannot expand into a huge
    one.
    """

    def __init__(self, parser: Any) -> None:
        self._next = parser.get_event
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._characters = 0

    def document(self) -> Document:
        found = None
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 0)) != "":
                if found is not None:
                    raise Invalid(
                        "a second document starts here; keep one experiment a file", line=_line(event)
                    )
                found = value
        return found

    def _value(self, event: Any, depth: int) -> Document:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event)
        if event.tag not in _PLAIN_TAGS:
            raise Invalid(
                f"the tag {quote(event.tag)} is not supported; put quotes around text", line=_line(event)
            )
        values, characters = self._values, self._characters
        self._values += 1
        if kind is yaml.ScalarEvent:
            value: Document = self._scalar(event)
        elif depth >= MAX_DEPTH:
            raise too_deep(_line(event))
        else:
            value = self._mapping(depth + 1) if kind is yaml.MappingStartEvent else self._sequence(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(
                value, self._values - values, self._characters - characters
            )
        return value

    def _scalar(self, event: Any) -> str:
        self._characters += len(event.value)
        try:
            # Only double-quoted scalars have escapes, which could produce NUL or a lone surrogate.
            return storable(event.value) if event.style == '"' else str(event.value)
        except Invalid as error:
            raise Invalid(error.cause, line=_line(event)) from None

    def _alias(self, event: Any) -> Document:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            cause = f"*{event.anchor[:60]} names no finished anchor above it; put quotes around text that starts with *"
            raise Invalid(cause, line=_line(event))
        self._values += anchored.values
        self._characters += anchored.characters
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            cause = f"aliases expand it past {MAX_VALUES:,} values or 32 MiB; use a grid instead"
            raise Invalid(cause, line=_line(event))
        return anchored.value

    def _sequence(self, depth: int) -> list[Document]:
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Document]:
        mapping: dict[str, Document] = {}
        key_events: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._value(event, depth)
            if not isinstance(key, str):
                raise Invalid("a key must be text; put quotes around text with { or [", line=_line(event))
            if key in key_events:
                lines = f"on line {_line(key_events[key])} and on line {_line(event)}"
                raise Invalid(f"the key {quote(key)} is given twice, {lines}; keep one", line=_line(event))
            key_events[key] = event
            mapping[key] = self._value(self._next(), depth)
        return _merged(mapping, _line(key_events["<<"])) if "<<" in mapping else mapping


def _merged(mapping: dict[str, Document], line: int) -> dict[str, Document]:
    """Apply YAML's merge key `<<`. The mapping's own keys win, and then those of the earliest source."""
    sources = mapping.pop("<<")
    merged: dict[str, Document] = {}
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise Invalid("`<<` merges only mappings; write it like `<<: *name`", line=line)
        merged |= {key: value for key, value in source.items() if key not in merged}
    return merged | mapping


def find_line(text: str, path: KeyPath) -> int | None:
    """The line of the key at `path`, or of its nearest parent. This parses the text again, so it is only for
    errors.
    """
    try:
        node = next(yaml.compose_all(text, yaml.CSafeLoader), None)
    except yaml.YAMLError:
        return None
    line = _line(node) if node else 1
    for key in path:
        found = _child(node, key)
        if found is None:
            break
        line, node = _line(found[0]), found[1]
    return line


def _child(node: Any, key: str | int) -> tuple[Any, Any] | None:
    if isinstance(node, yaml.SequenceNode) and isinstance(key, int) and key < len(node.value):
        return node.value[key], node.value[key]
    if not isinstance(node, yaml.MappingNode):
        return None
    pairs = {name.value: (name, value) for name, value in node.value if isinstance(name, yaml.ScalarNode)}
    if key in pairs or "<<" not in pairs:
        return pairs.get(key)
    merged = pairs["<<"][1]
    sources = merged.value if isinstance(merged, yaml.SequenceNode) else [merged]
    return next(filter(None, (_child(source, key) for source in sources)), None)
