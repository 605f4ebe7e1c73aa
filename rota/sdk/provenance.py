"""The methods of `Client` that show where results came from, and prove that the history is unchanged."""

from contextlib import closing

from rota.schemas import views
from rota.schemas.base.seals import Seal
from rota.schemas.http.provenance import Diff, Provenance
from rota.sdk.addresses import RefLike, ref_path, split_ref
from rota.sdk.errors import Refused
from rota.sdk.transport import Transport

AUDIT_SECONDS = 6 * 3600.0
"""How long to wait for an audit, which replays the whole journal."""
DIFF_SECONDS = 120.0


class ProvenanceMethods:
    """A part of `Client`."""

    http: Transport

    def audit(self, seal: str | None = None) -> views.Audit:
        """Replay the whole journal, check every invariant, and compare the result with the gateway's state.

        With the `seal` of an earlier audit, it also checks that the history begins with the one sealed then.
        Violations are returned, not raised. Raises `Refused` for a mistyped seal, if the gateway is too old to check
        one, and if the token is limited to some projects (403).
        """
        try:
            checked = None if seal is None else str(Seal.parse(seal))
        except ValueError as error:
            raise Refused(f"Nothing was checked: {error}.") from None
        with closing(self._patient(AUDIT_SECONDS)) as http:
            found = http.call("GET", "/v1/audit", views.Audit, seal=checked)
        if checked and found.seal_holds is None:
            raise Refused(
                "This gateway is too old to check a seal; upgrade it, or audit a backup with --backup."
            )
        return found

    def provenance(self, ref: RefLike, *, limit: int | None = None) -> Provenance:
        """Return who ran `ref`, with what code and on what hardware, and the same for its inputs in turn.

        `limit` is how many jobs to describe: 100, or up to 1,000. Raises `Refused` (404) if `ref` does not exist.
        """
        return self.http.call("GET", f"/v1/{ref_path(ref)}/provenance", Provenance, limit=limit)

    def diff(self, a: RefLike, b: RefLike) -> Diff:
        """Return what differs between two experiments, grids or jobs, down to the lines of shipped code.

        Only the owner of both, or an admin, gets `env` values and lines. Raises `Refused` (404) if either does not
        exist.
        """
        first, second = ("/".join(filter(None, split_ref(ref))) for ref in (a, b))
        with closing(self._patient(DIFF_SECONDS)) as http:
            return http.call("GET", "/v1/diff", Diff, a=first, b=second)

    def _patient(self, answer_seconds: float) -> Transport:
        http = Transport(self.http.login, self.http.patience_seconds)
        http.urls, http.reached, http.answer_seconds = list(self.http.urls), self.http.reached, answer_seconds
        return http
