"""The methods of `Client` for schedules."""

import os
from collections.abc import Sequence
from typing import TypeVar

from rota.schemas import views
from rota.schemas.http.schedules import Schedule
from rota.schemas.spec.schedule import Missed, Overlap
from rota.sdk.addresses import Moment, at_query, checked_name, name_part
from rota.sdk.drafts import GivenExperiment, load_draft
from rota.sdk.errors import Refused
from rota.sdk.transport import Transport, with_query

T = TypeVar("T")


class ScheduleMethods:
    """A part of `Client`. A `name` means the caller's own schedule, or else the only one; `ada/nightly` is ada's."""

    http: Transport

    def add_schedule(
        self,
        name: str,
        when: str,
        experiment: GivenExperiment,
        *,
        timezone: str | None = None,
        overlap: Overlap = "skip",
        missed: Missed = "once",
        replace: bool = False,
        folder: str | os.PathLike[str] | None = None,
        overrides: Sequence[str] = (),
    ) -> Schedule:
        """Submit an experiment at each due time of `when`: a cron expression, `@daily` or the like, or `@every 10s`.

        The experiment and its code are captured now, as by `submit`. `timezone` is by default this machine's.
        Raises `Refused` as `submit` does, for a bad `when` or `timezone`, and if the name is taken (409) unless
        `replace` is set.
        """
        from rota.sdk.shipping import request_body

        query = {"name": checked_name(name), "when": when, "timezone": timezone or _local_timezone()}
        target = with_query(
            "/v1/schedules", query | {"overlap": overlap, "missed": missed, "replace": replace}
        )
        draft = load_draft(experiment, folder, overrides)
        with self.http.open("POST", target, request_body(self.http, draft)) as response:
            added = self.http.decode(response, Schedule)
        added.warnings = [*draft.warnings, *added.warnings]
        return added

    def schedules(self, *, user: str | None = None, at: Moment = None) -> list[Schedule]:
        """List the schedules by name, each with its last run. Raises `Refused` for a bad `user` or `at`."""
        return self.http.call("GET", "/v1/schedules", list[Schedule], user=user, at=at_query(at))

    def schedule(self, name: str, *, at: Moment = None) -> Schedule:
        """Return a schedule with its next due times and latest runs. Raises `Refused` (404) if there is none."""
        return self._on_schedule("GET", name, "", Schedule, at=at_query(at))

    def pause_schedule(self, name: str) -> views.Changed:
        """Stop a schedule from becoming due. Its runs go on.

        Raises `Refused` unless the token is the owner's or an admin's (403), or if there is no such schedule (404).
        """
        return self._on_schedule("POST", name, "/pause", views.Changed)

    def unpause_schedule(self, name: str) -> views.Changed:
        """Resume a schedule. Raises `Refused` as `pause_schedule` does, and to an owner if an admin paused it."""
        return self._on_schedule("POST", name, "/unpause", views.Changed)

    def run_schedule(self, name: str) -> int:
        """Submit a schedule's experiment now, and return its id.

        Raises `Refused` as `unpause_schedule` does, and if the policy forbids the experiment.
        """
        return self._on_schedule("POST", name, "/run", views.Submitted).id

    def remove_schedule(self, name: str) -> views.Changed:
        """Delete a schedule. Its runs go on. Raises `Refused` as `pause_schedule` does."""
        return self._on_schedule("DELETE", name, "", views.Changed)

    def _on_schedule(self, method: str, name: str, action: str, kind: type[T], at: object = None) -> T:
        user, _, own_name = name.rpartition("/")
        return self.http.call(
            method, f"/v1/schedules/{name_part(own_name)}{action}", kind, user=user or None, at=at
        )


def _local_timezone() -> str:
    import tzlocal

    try:
        return tzlocal.get_localzone_name() or "UTC"
    except (KeyError, ValueError) as error:
        raise Refused(
            f"This machine's time zone has no name ({error}); give one, such as Europe/Berlin."
        ) from None
