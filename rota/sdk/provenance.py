"""The methods of `Client` that show where results came from."""

from rota.sdk.transport import Transport


class ProvenanceMethods:
    """A part of `Client`."""

    http: Transport
