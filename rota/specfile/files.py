"""The submitter's side: from a file or a mapping to a checked document that is ready to post."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rota.fs import windows
from rota.fs.os_errors import lost_working_folder
from rota.schemas.spec.experiment import ExperimentSpec
from rota.specfile import foreign, laptops, local
from rota.specfile.document import Document, Invalid, KeyPath, RepeatedKey, from_python, read_json
from rota.specfile.experiment import EXAMPLE, MAX_SOURCE_CHARACTERS, from_document
from rota.specfile.job import is_unset
from rota.specfile.literals import literal_warnings
from rota.specfile.overrides import override
from rota.specfile.readers import values
from rota.specfile.readers.values import under


class Draft(NamedTuple):
    """A validated experiment whose code has not yet been packed or uploaded."""

    document: dict[str, Document]
    spec: ExperimentSpec
    code: Path | None
    warnings: Sequence[str]
    ignore_files: Sequence[str] = ()
    environment_blobs: Sequence[bytes] = ()


def load_mapping(
    mapping: Mapping[str, object], folder: Path | None = None, overrides: Sequence[str] = ()
) -> Draft:
    """Validate an experiment that is given as a mapping. Raises `Invalid`.

    Jobs run in `folder`, and relative paths start there. Without it, each job runs in its output folder.
    """
    return _draft(from_python(mapping), folder, overrides, {})


def load_file(
    path: Path, overrides: Sequence[str] = (), format_name: str | None = None, executors: Sequence[str] = ()
) -> Draft:
    """Load and validate a Rota, JQueuer or MLComp file; `-` is standard input. Raises `Invalid`."""
    folder = _absolute(path).parent
    text = local.read_text(path)
    piped = str(path) == "-" or not path.is_file()
    folder = _absolute(Path()) if piped else folder
    submission: dict[str, Document] = {"source": text} if len(text) <= MAX_SOURCE_CHARACTERS else {}
    try:
        document, format_name = _parse(text, path.suffix.lower() == ".json", format_name)
        translation = foreign.Translation(document)
        if format_name:
            translation = foreign.translate(
                format_name, foreign.ForeignFile(text, document, folder, executors)
            )
            document = from_python(translation.document)
            submission["tags"] = {"format": format_name, **translation.tags}
        elif executors:
            raise Invalid("`--executor` is for MLComp's files, and this is Rota's; leave it out")
        if isinstance(document, dict) and not piped and path.stem.strip() and path.stem.isprintable():
            document.setdefault("name", path.stem)
        draft = _draft(document, folder, overrides, submission)
    except Invalid as error:
        if error.source is None:
            from rota.specfile.yamltext import find_line

            error.source = "standard input" if str(path) == "-" else str(path)
            error.line = error.line or (find_line(text, error.path) if error.path else None)
        raise
    return draft._replace(
        warnings=[*translation.warnings, *draft.warnings], ignore_files=translation.ignore_files
    )


def _absolute(path: Path) -> Path:
    try:
        return Path(os.path.abspath(path))
    except FileNotFoundError as error:
        raise Invalid(lost_working_folder() or str(error)) from None


def _parse(text: str, is_json: bool, format_name: str | None) -> tuple[Document, str | None]:
    """The document, and its format unless that is Rota's own."""
    if format_name not in (None, "rota", *foreign.FORMATS):
        raise Invalid(f"there is no format {format_name!r}; use rota, {' or '.join(foreign.FORMATS)}")
    try:
        document = read_document(text, is_json)
    except Invalid:
        # JQueuer files may be Python literals.
        if (format_name or foreign.recognise(None, text)) != "jqueuer":
            raise
        return None, "jqueuer"
    if document is None:
        raise Invalid(f"it is empty; write an experiment like {EXAMPLE}")
    return document, None if format_name == "rota" else format_name or foreign.recognise(document, text)


def read_document(text: str, is_json: bool = False) -> Document:
    """Parse JSON or YAML. Text that fails as JSON is tried as YAML, which allows trailing commas and gives
    line numbers.
    """
    json_error = None
    if is_json or text.lstrip().startswith("{"):
        try:
            return read_json(text) if text.strip() else None
        except Invalid as error:
            json_error = error
    from rota.specfile.yamltext import read_yaml

    try:
        return read_yaml(text)
    except Invalid:
        if is_json and json_error and not isinstance(json_error, RepeatedKey):
            raise json_error from None
        raise


def _draft(
    document: Document, folder: Path | None, overrides: Sequence[str], submission: dict[str, Document]
) -> Draft:
    document = {key: value for key, value in values.mapping(document, EXAMPLE).items() if key[:2] != "x-"}
    if "submission" in document:
        raise Invalid("Rota fills this key in itself; remove it", ("submission",))
    set_by: dict[KeyPath, str] = {}
    for setting in overrides:
        try:
            set_by |= dict.fromkeys(override(document, setting), setting)
        except Invalid as error:
            error.source = f"--set {setting[:80]}"
            raise
    try:
        return _resolved(document, folder, submission)
    except Invalid as error:
        for length in range(1, len(error.path) + 1):
            if error.path[:length] in set_by:
                error.source = f"--set {set_by[error.path[:length]][:80]}"
        raise


def _resolved(document: dict[str, Document], folder: Path | None, submission: dict[str, Document]) -> Draft:
    base = _absolute(folder or Path())
    resolver = local.Resolver(base, os.environ)
    warnings = literal_warnings(document)
    resolver.resolve(document)
    code = document.pop("code", None)
    if is_unset("code", code) and folder and not is_unset("sync", document.get("sync")):
        code = "."  # `sync` needs shipped code, since synced folders are linked into it
    code = None if is_unset("code", code) else under("code", partial(local.code_folder, base), code)
    if not is_unset("outputs", document.get("outputs")):
        resolve = laptops.outputs_from_windows if windows.is_windows() else partial(local.local_path, base)
        document["outputs"] = str(under("outputs", resolve, document["outputs"]))
    if windows.is_windows():
        laptops.convert_windows_paths(document, code)
    submission["process_env"] = local.process_env(os.environ) if laptops.is_like_a_node() else {}
    if folder is not None and code is None:
        submission |= laptops.folder_keys(base)
    for key, value in (("outputs", document.get("outputs")), ("submission", submission)):
        under(key, from_python, value)  # raises if a folder's name is not UTF-8
    document["submission"] = submission
    draft = Draft(document, from_document(document), code, [*resolver.warnings, *warnings])
    if not any(group.launch.environment for group in draft.spec.groups.values()):
        return draft
    from rota.specfile.environment_files import pack_environments

    packed = pack_environments(draft.spec, document, base)
    submission["environments"] = packed.described
    return draft._replace(warnings=[*draft.warnings, *packed.warnings], environment_blobs=packed.blobs)
