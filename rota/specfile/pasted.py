"""An experiment file that is pasted into a browser. The gateway reads it, so no file or variable of its own is used."""

from pathlib import Path

import msgspec

from rota.schemas.spec.experiment import ExperimentSpec
from rota.specfile import local
from rota.specfile.document import Document, Invalid, KeyPath, from_python, storable
from rota.specfile.experiment import EXAMPLE, from_document
from rota.specfile.files import Draft, read_document
from rota.specfile.job import is_unset
from rota.specfile.literals import literal_warnings
from rota.specfile.readers import values
from rota.specfile.readers.environment import require_submitted_files
from rota.specfile.yamltext import find_line

_ELSEWHERE = "or submit the file with `rota submit`"


def load_text(text: str, base: ExperimentSpec | None) -> Draft:
    """Validate a file's text. What needs the submitter's machine is taken from `base`. Raises `Invalid`."""
    try:
        return _draft(text, base)
    except Invalid as error:
        error.line = error.line or (find_line(text, error.path) if error.path else None)
        raise


def _draft(text: str, base: ExperimentSpec | None) -> Draft:
    if (parsed := read_document(storable(text))) is None:
        raise Invalid(f"it is empty; write an experiment like {EXAMPLE}")
    document = {key: value for key, value in values.mapping(parsed, EXAMPLE).items() if key[:2] != "x-"}
    if "submission" in document:
        raise Invalid("Rota fills this key in itself; remove it", ("submission",))
    jobs = document.get("jobs")
    _refuse_local_keys(("defaults",), document.get("defaults"), base)
    for name, keys in jobs.items() if isinstance(jobs, dict) else ():
        _refuse_local_keys(("jobs", name), keys, base)
    warnings = literal_warnings(document)
    passed = [group.launch.env for group in base.groups.values()] if base else []
    resolver = local.Resolver(Path(), {name: value for env in passed for name, value in env.items()})
    resolver.resolve(document)
    submission = _inherited(document, base) if base else {}
    if not is_unset("code", document.pop("code", None)) and "code" not in submission:
        raise Invalid(f"a browser cannot ship a folder; remove this key, {_ELSEWHERE}", ("code",))
    document["submission"] = submission | {"source": text}
    spec = from_document(document)
    require_submitted_files(spec)
    return Draft(document, spec, None, [*resolver.warnings, *warnings])


def _refuse_local_keys(path: KeyPath, keys: Document, base: ExperimentSpec | None) -> None:
    if not isinstance(keys, dict):
        return
    if base is None and not is_unset("pass_env", keys.get("pass_env")):
        raise Invalid(f"a browser has no variables to pass; use `env`, {_ELSEWHERE}", (*path, "pass_env"))
    for name, axis in keys["grid"].items() if isinstance(keys.get("grid"), dict) else ():
        if isinstance(axis, dict) and set(axis) in ({"lines"}, {"csv"}):
            raise Invalid(
                f"a browser cannot read that file; list the values, {_ELSEWHERE}", (*path, "grid", name)
            )


def _inherited(document: dict[str, Document], base: ExperimentSpec) -> dict[str, Document]:
    """Give the document the defaults that `base` had, and return what its submitter's machine supplied."""
    document.setdefault("name", base.name)
    document.setdefault("project", base.project)
    workspace, outputs = base.workspace, document.get("outputs")
    if isinstance(outputs, str) and workspace.outputs and not outputs.startswith("/"):
        document["outputs"] = workspace.outputs
    kept = ("code", "environments", "shipped_paths", "folder", "folder_optional", "process_env")
    supplied: dict[str, Document] = from_python(msgspec.to_builtins(workspace))
    return {key: supplied[key] for key in kept if key in supplied}
