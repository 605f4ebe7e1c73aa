"""The methods of `Client` that choose and test notification channels."""

from rota.sdk.transport import Transport


class NotificationMethods:
    """A part of `Client`."""

    http: Transport
