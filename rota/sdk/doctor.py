"""The methods of `Client` that check a cluster's health."""

from rota.sdk.transport import Transport


class DoctorMethods:
    """A part of `Client`."""

    http: Transport
