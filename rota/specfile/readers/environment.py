"""The job key `environment`: its checks, and the description of its files that a client submits."""

import os

from rota.schemas.base.units import quote
from rota.schemas.spec.experiment import EnvironmentFiles, ExperimentSpec
from rota.specfile.document import Document, Invalid
from rota.specfile.readers import values

MAX_ENVIRONMENTS = 100
PROJECT_FILES = ("pyproject.toml", "uv.lock")


def environment_file(value: Document) -> str:
    if isinstance(value, dict | list) or "=" in values.text(value):
        raise Invalid("it names one file, such as requirements.txt; for variables, write `env`")
    typed = values.word(value)
    name = os.path.basename(typed)
    if name.endswith((".yml", ".yaml")):
        raise Invalid(
            f"uv cannot build a conda environment; write `setup: conda env create -p ./env -f {typed}`, "
            "and run ./env/bin/python"
        )
    if name not in PROJECT_FILES and not name.endswith((".txt", ".in", ".pip")):
        raise Invalid(f"{quote(typed)} is not a requirements file (.txt or .in), pyproject.toml or uv.lock")
    return typed


def submitted_files(value: Document) -> dict[str, EnvironmentFiles]:
    given = values.mapping(value, "{requirements.txt: {blob: SHA256, file: requirements.txt}}")
    if len(given) > MAX_ENVIRONMENTS:
        raise Invalid(f"an experiment can have {MAX_ENVIRONMENTS} environments; split it into several")
    return {name: values.under(name, _files, item) for name, item in given.items()}


def require_submitted_files(spec: ExperimentSpec) -> None:
    for name, group in spec.groups.items():
        if group.launch.environment not in (None, *spec.workspace.environments):
            raise Invalid(
                "only `rota submit` and the SDK can ship its files; use one of those, or install with `setup`",
                ("jobs", name, "environment"),
            )


def inner_paths(value: Document) -> dict[str, str]:
    return {
        key: values.under(key, _inner_path, item) for key, item in values.mapping(value, "{/a/b: b}").items()
    }


def _files(value: Document) -> EnvironmentFiles:
    given = values.mapping(value, "{blob: SHA256, file: requirements.txt}")
    values.only_keys(given, EnvironmentFiles.__struct_fields__)
    return EnvironmentFiles(
        values.under("blob", values.digest, given.get("blob")),
        values.under("file", _inner_path, given.get("file")),
        values.under("folder", _inner_path, given.get("folder", ".")),
        values.under("variables", values.listed(values.identifier), given.get("variables", [])),
    )


def _inner_path(value: Document) -> str:
    path = values.text(value)
    if not path or path.startswith("/") or ".." in path.split("/"):
        raise Invalid(f"{quote(path)} is not a path inside the archive")
    return path
