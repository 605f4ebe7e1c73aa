"""An experiment file that is checked without being submitted."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from rota.schemas.base.bounds import Positive

MAX_DRAFT_CHARACTERS = 256 * 1024


class Draft(Struct, forbid_unknown_fields=True):
    """The text of an experiment file, in YAML or JSON."""

    text: Annotated[str, Meta(max_length=MAX_DRAFT_CHARACTERS)]
    based_on: Positive | None = None
    """An experiment of the caller's, whose shipped code, working folder and passed variables it keeps."""


class DraftError(Struct):
    """Why a file cannot be submitted. `line` counts from 1, and is None if no one line is the cause."""

    message: str
    line: int | None = None


class DryRun(Struct, kw_only=True):
    """What submitting a file would do. It has either an `error` or a `document`."""

    error: DraftError | None = None
    document: dict[str, Any] | None = None
    """The body for `POST /v1/experiments` or `POST /v1/schedules`."""
    name: str = ""
    project: str = ""
    jobs: int = 0
    warnings: list[str] = []
    changes: list[str] = []
    """With `based_on`, what would differ from that experiment, such as `train: env`."""
