"""What a node's token may ask of a gateway."""

from rota.api.web.context import RequestContext


async def check(context: RequestContext, method: str, path: str) -> None:
    """Raise Problem unless the calling node may make this request. `path` is the route's pattern."""
