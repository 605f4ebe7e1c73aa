"""Other systems' files. Each has a module in `rota.specfile.formats` with `translate(ForeignFile) -> Translation`."""

import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from rota.specfile.document import Document

# The top-level keys by which each format is detected.
FORMATS = {
    "mlcomp": ("executors", "pipes"),
    "jqueuer": ("container_name", "image_url", "experiment_deadline", "single_task_duration"),
}


class ForeignFile(NamedTuple):
    """Another system's experiment file, as the input of its translator."""

    text: str
    document: Document
    """The parsed file, or None if the text is neither JSON nor YAML."""
    folder: Path
    executors: Sequence[str] = ()
    """The values of the `--executor TYPE=COMMAND` flags."""


class Translation(NamedTuple):
    """The result of translating another system's file into a Rota experiment."""

    document: Mapping[str, object]
    """The experiment, with Rota's keys. Numbers and booleans may be Python values instead of text."""
    warnings: Sequence[str] = ()
    ignore_files: Sequence[str] = ()
    """More files in gitignore syntax to honour when the code is shipped."""
    tags: Mapping[str, str] = {}


def recognise(document: Document, text: str) -> str | None:
    """The format whose keys are there, or None for Rota's own."""
    for name, keys in FORMATS.items():
        if isinstance(document, dict) and any(key in document for key in keys):
            return name
        if document is None and re.search(rf"""["']({"|".join(keys)})["']\s*:""", text):
            return name
    return None


def translate(format_name: str, file: ForeignFile) -> Translation:
    translation: Translation = import_module(f"rota.specfile.formats.{format_name}").translate(file)
    return translation
