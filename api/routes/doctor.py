"""The route of `rota doctor`."""

from rota.api.web.routing import Routes

routes = Routes()
