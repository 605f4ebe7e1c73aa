"""The methods of `Client` that measure and free disk space."""

from rota.sdk.transport import Transport


class StorageMethods:
    """A part of `Client`."""

    http: Transport
