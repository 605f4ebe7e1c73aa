"""The methods of `Client` that check a cluster's health."""

from typing import TYPE_CHECKING

from rota.sdk.transport import Transport

if TYPE_CHECKING:
    from rota.schemas.http.doctor import Diagnosis


class DoctorMethods:
    """A part of `Client`."""

    http: Transport

    def doctor(self) -> "Diagnosis":
        """Check the cluster through every gateway, and this client's release, clock and certificates against it.

        Raises nothing: a gateway that does not answer, or refuses the token, is a finding.
        """
        from rota.sdk.diagnosis import diagnose  # its imports would slow every other command

        return diagnose(self.http)
