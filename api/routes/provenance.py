"""Routes that show where results came from."""

from rota.api.web.routing import Routes

routes = Routes()
