"""The methods of `Client` that export history as tables."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from rota.schemas.http.export import Exported
from rota.sdk.addresses import Moment, time_query
from rota.sdk.transport import Transport


class AnalyticsMethods:
    """A part of `Client`."""

    http: Transport

    def export(
        self,
        folder: str | os.PathLike[str],
        *,
        format: Literal["parquet", "csv"] = "parquet",
        since: Moment = None,
        follow: bool = False,
        on_commit: Callable[[Exported], None] | None = None,
    ) -> Exported:
        """Write the history that the token may see as tables, or add what is new to an earlier export.

        `since` is where a new export begins. With `follow` it goes on adding rows, and never returns. `on_commit` is
        called with the totals so far whenever new rows have become visible.

        Raises ModuleNotFoundError for Parquet without the extra `rota[export]`, and OSError if the folder cannot be
        written. Raises `Refused` (409) if another export is using the folder, or if it has another format, other
        projects, a later start or another history.
        """
        from rota.sdk.export.run import export

        return export(self.http, Path(folder), format, time_query(since), follow, on_commit)
