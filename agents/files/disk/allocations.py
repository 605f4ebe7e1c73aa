"""The state folders that agents in ended Slurm allocations have left under `allocations/`.

The home folder is often shared, and a lock on it need not hold between machines. So a folder is taken for abandoned
only by what its agent wrote in it.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from rota.agents.files.trees import modified_at, names_in
from rota.agents.keeper.launch import PRIVATE
from rota.config.load import home_folder
from rota.fs.atomic import replacing
from rota.schemas.base import codec

FOLDER = "allocations"
CLOCK_MARGIN_SECONDS = 3600.0


class Departure(Struct, tag="departure.v1"):
    """What a temporary node records about its end."""

    ends_at: float
    evacuated: bool = False
    """Whether the node has left, and all that only it held is in the blob store."""


def record_departure(state_folder: Path, departure: Departure | None) -> None:
    """None is for a node that stays. The disk may be full, and the folder is then simply never collected."""
    with suppress(OSError):
        _path(state_folder).unlink(missing_ok=True)
        if departure is not None:
            with replacing(_path(state_folder)) as file:
                file.write(codec.encode(departure))


def leftovers(own: Path, used_before: float) -> Iterator[Path]:
    """The whole folder of a node that was evacuated. Of one that was killed only the environments, not its outputs."""
    top = own.parent if own.parent.name == FOLDER else home_folder().resolve() / FOLDER
    for folder in (top / name for name in names_in(top)):
        try:
            departure = codec.decode(_path(folder).read_bytes(), Departure)
        except (OSError, codec.Malformed):
            continue
        if folder == own or folder.is_symlink():
            continue
        is_over = departure.ends_at < time.time() - CLOCK_MARGIN_SECONDS
        if departure.evacuated:
            has_exited = is_over or not (folder / "ready").exists()
            if has_exited and modified_at(_path(folder)) <= used_before:
                yield folder
        elif is_over and departure.ends_at <= used_before:
            yield folder / "environments"


def _path(state_folder: Path) -> Path:
    return state_folder / PRIVATE / "departure"
