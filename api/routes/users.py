"""Routes that list and remove users."""

from rota.api.web.routing import Routes

routes = Routes()
