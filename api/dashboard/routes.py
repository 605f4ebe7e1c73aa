"""Serve the dashboard's static files. They hold no cluster data, so they need no token."""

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

from rota.api.web.routing import Routes

STATIC = Path(__file__).with_name("static")
PAGE = "index.html"
LOADED_ON_USE = "vendor/xterm"
"""The prefix of the modules that are too large to fetch ahead."""
ENTRY_MODULE = "js/main.js"
_STATIC_IMPORT = re.compile(r'\bfrom ?"(\.[^"]+)"')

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
    # With no Trusted Types policy allowed, the browser refuses to parse any string as HTML or script.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)

HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Vary": "Accept-Encoding",
}

REVALIDATE = "no-cache"
IMMUTABLE = "max-age=31536000, immutable"


class File(NamedTuple):
    """A static file, plain and gzipped, with its ETag."""

    plain: bytes
    compressed: bytes
    tag: str


@cache
def contents() -> dict[str, bytes]:
    """All files are read together, so that `version` stays true if Rota is upgraded under a running gateway."""
    found = sorted(path for path in STATIC.rglob("*") if path.suffix in MEDIA_TYPES)
    return {path.relative_to(STATIC).as_posix(): path.read_bytes() for path in found}


@cache
def version() -> str:
    """A digest of all files. The page loads them from `static/VERSION/`, where browsers may cache them for good."""
    digest = hashlib.sha256()
    for name, data in contents().items():
        digest.update(name.encode() + hashlib.sha256(data).digest())
    return digest.hexdigest()[:16]


def _imported_by(module: str, found: set[str]) -> set[str]:
    """Add a module to `found`, with all that it imports statically."""
    if module not in found:
        found.add(module)
        for path in _STATIC_IMPORT.findall(contents()[module].decode()):
            _imported_by(posixpath.normpath(posixpath.join(posixpath.dirname(module), path)), found)
    return found


def _page() -> bytes:
    """`index.html` with its links to modules.

    Those of the first page are preloaded, which saves a round trip for each level of imports. The rest are fetched
    after it is shown, since each request delays it.
    """
    first = _imported_by(ENTRY_MODULE, set())
    modules = {name for name in contents() if name.endswith(".js") and not name.startswith(LOADED_ON_USE)}
    page = contents()[PAGE].decode()
    for relation, names in (("modulepreload", first), ("prefetch", modules - first)):
        links = "\n".join(f'<link rel="{relation}" href="static/{name}">' for name in sorted(names))
        page = page.replace(f"<!-- {relation} -->", links)
    return page.replace('"static/', f'"static/{version()}/').encode()


@cache
def load(name: str) -> File:
    data = _page() if name == PAGE else contents()[name]
    return File(data, gzip.compress(data, 6), f'W/"{hashlib.sha256(data).hexdigest()[:16]}"')


async def serve(request: Request) -> Response:
    """Serve one static file. Another version's path gets 404, so a page never mixes modules of two releases."""
    path = request.path_params.get("name", PAGE)
    name = path.removeprefix(f"{version()}/")
    if name not in contents():  # so no path in a request ever reaches the file system
        raise HTTPException(404)
    file, media_type = load(name), MEDIA_TYPES[Path(name).suffix]
    headers = HEADERS | {"ETag": file.tag, "Cache-Control": REVALIDATE if name == path else IMMUTABLE}
    if request.headers.get("if-none-match") == file.tag:
        return Response(None, 304, headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(file.compressed, 200, headers | {"Content-Encoding": "gzip"}, media_type)
    return Response(file.plain, 200, headers, media_type)


routes = Routes()
routes.mounts += [Route("/", serve), Route("/static/{name:path}", serve)]
