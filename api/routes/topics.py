"""Routes that inspect Kafka's topics."""

from rota.api.web.routing import Routes

routes = Routes()
