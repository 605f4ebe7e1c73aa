"""Routes that measure and free disk space."""

from rota.api.web.routing import Routes

routes = Routes()
