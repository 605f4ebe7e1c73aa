"""`--set KEY=VALUE`: changes to a document before it is checked."""

from rota.schemas.base.units import quote
from rota.specfile.document import Document, Invalid, KeyPath, nearest, storable
from rota.specfile.keys import EXPERIMENT_KEYS, JOB_KEYS


def typed_value(text: str) -> Document:
    """A value from a command line: a list or a mapping if it is in brackets, and otherwise the text."""
    if not text.startswith(("[", "{")):
        return storable(text)
    from rota.specfile.yamltext import read_yaml

    try:
        return read_yaml(storable(text))
    except Invalid as error:
        raise Invalid(error.cause) from None


def override(document: dict[str, Document], setting: str) -> list[KeyPath]:
    """Apply one `KEY=VALUE`, and return the paths that it changed.

    KEY is like `project`, `train.gpus` or `train.env.LR`, or a bare job key such as `gpus` for all jobs.
    """
    key, equals, text = storable(setting).partition("=")
    if not key or not equals:
        raise Invalid("write it like train.gpus=2")
    jobs = document.get("jobs")
    paths = _paths(key, jobs if isinstance(jobs, dict) else {})
    for path in paths:
        is_text = path[-2:-1] in (("env",), ("labels",))
        document.update(_replaced(document, path, text if is_text else typed_value(text)))
    return list(paths)


def _paths(key: str, jobs: dict[str, Document]) -> list[tuple[str, ...]]:
    parts = key.split(".")
    if parts[0] in EXPERIMENT_KEYS and parts[0] != "jobs" and (len(parts) == 1 or parts[0] not in jobs):
        return [tuple(key.split(".", 2))]
    in_jobs = parts[1:] if parts[0] == "jobs" and len(parts) > 1 else parts
    for cut in range(len(in_jobs) - 1, 0, -1):  # a job's name may hold dots
        if (job := ".".join(in_jobs[:cut])) in jobs:
            return [("jobs", job, *".".join(in_jobs[cut:]).split(".", 1))]
    if parts[0] in JOB_KEYS:
        return [("jobs", job, *key.split(".", 1)) for job in jobs]
    near = nearest(in_jobs[0], [*jobs, *JOB_KEYS, *EXPERIMENT_KEYS])
    fix = (
        f"did you mean `{near}`?"
        if near and near != in_jobs[0]
        else "write it like JOB.gpus=2 or JOB.grid.lr=0.1"
    )
    raise Invalid(f"{quote(key)} names no key of the experiment or of a job; {fix}")


def _replaced(value: Document, path: tuple[str, ...], new: Document) -> Document:
    """A copy of `value` with `new` at `path`. The original is not changed, since a YAML alias may share it."""
    if not path:
        return new
    if value and not isinstance(value, dict):
        raise Invalid(f"what should hold {quote(path[0])} is not a mapping; set it as a whole")
    mapping = value or {}
    return {**mapping, path[0]: _replaced(mapping.get(path[0]), path[1:], new)}
