"""Loading the experiment that a caller of the SDK gives: a file, or a mapping."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rota.sdk.errors import Refused

if TYPE_CHECKING:
    from rota.specfile.files import Draft

GivenExperiment = Mapping[str, object] | str | os.PathLike[str]


def load_draft(
    experiment: GivenExperiment, folder: str | os.PathLike[str] | None, overrides: Sequence[str]
) -> "Draft":
    from rota.specfile import Invalid, files

    try:
        if isinstance(experiment, str | os.PathLike):
            return files.load_file(Path(experiment), overrides)
        return files.load_mapping(experiment, None if folder is None else Path(folder), overrides)
    except Invalid as error:
        raise Refused(str(error)) from None
