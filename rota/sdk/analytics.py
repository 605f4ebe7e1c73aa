"""The methods of `Client` that export history as tables."""

from rota.sdk.transport import Transport


class AnalyticsMethods:
    """A part of `Client`."""

    http: Transport
