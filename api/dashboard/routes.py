"""Serve the dashboard's files. They hold no data, so they are the one thing that needs no token."""

import gzip
import hashlib
import posixpath
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rota.api.dashboard.modules import joined
from rota.api.routing import Routes

STATIC = Path(__file__).with_name("static")
ENTRY = "js/main.js"
STYLE = "css/all.css"

MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
    ".woff2": "font/woff2",
}

POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "font", "img", "connect")),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed to vouch for a string, the browser refuses to parse any as HTML or script.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)

HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
    "Vary": "Accept-Encoding",
}


class File(NamedTuple):
    plain: bytes
    compressed: bytes
    tag: str


@cache
def names() -> list[str]:
    """Only these are served, so no path in a request ever reaches the file system."""
    found = (path for path in STATIC.rglob("*") if path.suffix in MEDIA_TYPES)
    return sorted(path.relative_to(STATIC).as_posix() for path in found)


def _text(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def _content(name: str) -> bytes:
    """Each request costs a browser milliseconds, so the modules come as one file, and so do the styles."""
    if name == ENTRY:
        return joined(ENTRY, _text).encode()
    if name == STYLE:
        folder = posixpath.dirname(STYLE)
        return re.sub(r'@import "(.*)";', lambda found: _text(f"{folder}/{found[1]}"), _text(STYLE)).encode()
    return (STATIC / name).read_bytes()


@cache
def load(name: str) -> File:
    data = _content(name)
    return File(data, gzip.compress(data, 6), f'W/"{hashlib.sha256(data).hexdigest()[:16]}"')


async def serve(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    if name not in names():
        raise HTTPException(404)
    file, media_type = load(name), MEDIA_TYPES[Path(name).suffix]
    headers = HEADERS | {"ETag": file.tag}
    if request.headers.get("if-none-match") == file.tag:
        return Response(None, 304, headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(file.compressed, 200, headers | {"Content-Encoding": "gzip"}, media_type)
    return Response(file.plain, 200, headers, media_type)


routes = Routes()
routes.mounts += [Route("/", serve), Route("/static/{name:path}", serve)]
