"""Routes about notification channels."""

from rota.api.web.routing import Routes

routes = Routes()
