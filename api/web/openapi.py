"""Generate `/openapi.json` from the same type annotations that validate each request."""

import inspect
import re
from collections.abc import Sequence
from types import GenericAlias, UnionType
from typing import Any, get_args, get_origin

import msgspec
from apispec import APISpec
from starlette.responses import Response

from rota.api import problems
from rota.api.queries.paging import Paged
from rota.api.web.context import MAX_KEY_CHARACTERS
from rota.api.web.routing import JSON, Endpoint

Schema = dict[str, Any]

_PATH_PARTS: dict[str, tuple[str, str]] = {
    "experiment": ("An experiment's number, or `last` for your own last.", "1"),
    "job": ("A job's name, such as `prepare` or `train.3`; or a grid's, such as `train`.", "main"),
    "node": ("A node's name.", "node"),
    "token": ("A token's id.", "0123456789ab"),
    "digest": ("A SHA-256, in lower-case hexadecimal.", "0" * 64),
    "tunnel": ("The id in the order to open a tunnel.", "0" * 32),
    "topic": ("A topic's name, with or without its prefix.", "journal"),
    "project": ("A project's name.", "default"),
}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "With the same key, a repeated request gets the first one's answer and does nothing more.",
    "schema": {"type": "string", "maxLength": MAX_KEY_CHARACTERS},
}
_LINK = {
    "description": 'The next page, as `<URL>; rel="next"`, when there is one.',
    "schema": {"type": "string"},
}


class _Schemas:
    """The JSON Schemas of all endpoints' types. msgspec must see all types at once, to give each a unique name."""

    def __init__(self, endpoints: Sequence[Endpoint]) -> None:
        hinted = [
            _unpaged(hint)
            for each in endpoints
            for name, hint in each.hints.items()
            if name in ("query", "body", "return")
        ]
        types = [problems.ProblemDocument, *(hint for hint in hinted if hint not in (Response, type(None)))]
        kinds = list(dict.fromkeys(kind for hint in types for kind in _alternatives(hint)))
        found, self.components = msgspec.json.schema_components(
            kinds, ref_template="#/components/schemas/{name}"
        )
        self._of = dict(zip(kinds, found, strict=True))

    def of(self, hint: Any) -> Schema:
        choices = [self._of[kind] for kind in _alternatives(_unpaged(hint))]
        return choices[0] if len(choices) == 1 else {"anyOf": choices}

    def parameters(self, query: type) -> list[Schema]:
        described = self.components[self.of(query)["$ref"].rpartition("/")[2]]
        return [
            {
                "name": name,
                "in": "query",
                "required": name in described["required"],
                "schema": _not_null(schema),
            }
            for name, schema in described["properties"].items()
        ]


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if isinstance(hint, UnionType) else (hint,)


def _unpaged(hint: Any) -> Any:
    return GenericAlias(list, get_args(hint)) if get_origin(hint) is Paged else hint


def _not_null(schema: Schema) -> Schema:
    """Remove null from a query parameter's schema: a parameter is omitted, never null."""
    choices = [choice for choice in schema.get("anyOf", [schema]) if choice.get("type") != "null"]
    return choices[0] if len(choices) == 1 else {"anyOf": choices}


def portable(part: Any) -> Any:
    """Convert a schema's regular expressions from Python's dialect to JSON Schema's."""
    if isinstance(part, list):
        return [portable(each) for each in part]
    if not isinstance(part, dict):
        return part
    if isinstance(pattern := part.get("pattern"), str):
        return part | {"pattern": pattern.replace(r"\A", "^").replace(r"\Z", "$")}
    return {key: portable(value) for key, value in part.items()}


def describe(endpoints: Sequence[Endpoint], version: str) -> Schema:
    spec, schemas = APISpec("Rota", version, "3.1.0", security=[{"token": []}]), _Schemas(endpoints)
    spec.components.security_scheme("token", {"type": "http", "scheme": "bearer"})
    for name, schema in schemas.components.items():
        spec.components.schema(name, portable(schema))
    for endpoint in endpoints:
        method = "get" if endpoint.method == "SOCKET" else endpoint.method.lower()
        spec.path(
            re.sub(r":\w+}", "}", endpoint.path),
            operations={method: portable(_operation(endpoint, schemas))},
        )
    return spec.to_dict()


def _operation(endpoint: Endpoint, schemas: _Schemas) -> Schema:
    summary, _, more = (inspect.getdoc(endpoint.handler) or "").partition("\n")
    hints, names = endpoint.hints, re.findall(r"{(\w+)", endpoint.path)
    refusal = {problems.MEDIA_TYPE: {"schema": schemas.of(problems.ProblemDocument)}}
    operation: Schema = {
        "operationId": re.sub(r"\W+", "_", f"{endpoint.method.lower()} {endpoint.path}").strip("_"),
        "tags": [
            "sockets" if endpoint.method == "SOCKET" else endpoint.handler.__module__.rpartition(".")[2]
        ],
        "summary": summary,
        "description": f"{more.strip()}\n\nMinimum role: {endpoint.access}.".strip(),
        "parameters": [
            *map(path_parameter, names),
            *(schemas.parameters(hints["query"]) if "query" in hints else ()),
        ],
        "responses": _success(endpoint, schemas)
        | {"default": {"description": "An error.", "content": refusal}},
    }
    if endpoint.access == "open":
        operation |= {"security": [], "description": more.strip()}
    if endpoint.method in ("POST", "DELETE"):
        operation["parameters"].append(_KEY)
    if "body" in hints or endpoint.accepts:
        raw = {"type": "object"} if endpoint.accepts == JSON else {"type": "string", "format": "binary"}
        operation["requestBody"] = {
            "description": f"Up to {endpoint.max_bytes:,} bytes.",
            "content": {
                endpoint.accepts or JSON: {"schema": schemas.of(hints["body"]) if "body" in hints else raw}
            },
        }
    return operation


def path_parameter(name: str) -> Schema:
    description, example = _PATH_PARTS.get(name, ("", name))
    return {
        "name": name,
        "in": "path",
        "required": True,
        "description": description,
        "example": example,
        "schema": {"type": "string"},
    }


def _success(endpoint: Endpoint, schemas: _Schemas) -> Schema:
    returned = endpoint.hints["return"]
    if endpoint.method == "SOCKET":
        return {"101": {"description": "A WebSocket. Each text message is one JSON document."}}
    answer: Schema = {"description": "Done."}
    if returned is not Response:
        answer["content"] = {endpoint.media: {}} | {JSON: {"schema": schemas.of(returned)}}
    elif endpoint.status == 200:
        answer["content"] = {endpoint.media: {}}
    if get_origin(returned) is Paged:
        answer["headers"] = {"Link": _LINK}
    return {str(endpoint.status): answer}
