"""Routes that give history as tables."""

from rota.api.web.routing import Routes

routes = Routes()
