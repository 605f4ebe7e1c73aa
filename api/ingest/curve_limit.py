"""Keep the metric curves within their share of `series_megabytes`, at the cost of the users who have the most."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from rota.api.ingest.notify import CooperativeYield
from rota.api.stores.pages import Owner
from rota.api.stores.series import ROW_OVERHEAD_BYTES, SHARES, SeriesStore

KEPT_SHARE = 0.9
"""How much of the limit is in use after a trim. A trim reads the whole table, so it must not be frequent."""
_ROWS_AT_ONCE = 64


async def trim_curves(
    series: SeriesStore, path: Path, max_bytes: int, owner_of: Callable[[int], Owner | None]
) -> None:
    """Delete the oldest points of the largest users, if the limit is passed. Add no row until this returns."""
    limit = int(SHARES["curves"] * max_bytes)
    if series.progress.sizes.get("curves", 0) <= limit:
        return
    series.commit()
    yielder, users, sizes = CooperativeYield(), {}, Counter[str]()
    for experiment, size in (await asyncio.to_thread(_measure, path)).items():
        users[experiment] = (owner_of(experiment) or ("",))[0]
        sizes[users[experiment]] += size
        await yielder.share()
    rows = await asyncio.to_thread(_oldest, path, users, excess(sizes, int(KEPT_SHARE * limit)))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        series.delete_reports(rows[start : start + _ROWS_AT_ONCE])
        await yielder.share()


def excess(sizes: Mapping[str, int], limit: int) -> dict[str, int]:
    """What each user must lose for all to fit. Those who lose are left with equal sizes, and the rest have less."""
    found = {}
    for done, (user, size) in enumerate(sorted(sizes.items(), key=lambda each: each[1])):
        kept = min(size, limit // (len(sizes) - done))
        limit -= kept
        if kept < size:
            found[user] = size - kept
    return found


def _measure(path: Path) -> dict[int, int]:
    with closing(SeriesStore.reading(path)) as series:
        return series.report_bytes_by_experiment()


def _oldest(path: Path, users: Mapping[int, str], wanted: dict[str, int]) -> list[tuple[int, int]]:
    rows = []
    with closing(SeriesStore.reading(path)) as series:
        for experiment, rowid, size in series.oldest_reports():
            if not wanted:
                break
            if (user := users[experiment]) in wanted:
                rows.append((rowid, size))
                wanted[user] -= size + ROW_OVERHEAD_BYTES
                if wanted[user] <= 0:
                    del wanted[user]
    return rows
