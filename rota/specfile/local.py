"""Resolve the parts of an experiment that need the submitter's machine: a grid's files, `pass_env`, times and paths."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from rota.specfile.document import MAX_BYTES, Document, Invalid, decode, storable
from rota.specfile.job import is_unset
from rota.specfile.readers import values
from rota.specfile.readers.values import under

PROCESS_VARIABLES = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "LD_LIBRARY_PATH")


def read_text(path: Path) -> str:
    """Read a user's text file; `-` is standard input. Raises `Invalid`, naming the file."""
    try:
        with open(0, "rb", closefd=False) if str(path) == "-" else path.open("rb") as file:
            return decode(file.read(MAX_BYTES + 1))
    except OSError as error:
        problem = Invalid(f"it cannot be read ({str(error.strerror).lower()}); check the path")
    except Invalid as error:
        problem = error
    problem.source = str(path)
    raise problem


def read_lines(path: Path) -> list[str]:
    """Each line that is not blank, without the white space at its end."""
    try:
        lines = [line.rstrip() for line in storable(read_text(path)).split("\n") if line.strip()]
    except Invalid as error:
        error.source = str(path)
        raise Invalid(str(error).removesuffix(".")) from None
    if not lines:
        raise Invalid(f"{path} has no lines, so nothing would run; put one value on each line")
    return lines


def read_csv(path: Path) -> list[dict[str, str]]:
    from rota.specfile.csv_rows import read_rows

    try:
        return read_rows(storable(read_text(path)))
    except Invalid as error:
        error.source = str(path)
        raise Invalid(str(error).removesuffix(".")) from None


def process_env(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: under(name, storable, environ[name]) for name in PROCESS_VARIABLES if name in environ}


def local_path(folder: Path, value: Document) -> Path:
    return Path(os.path.abspath(folder / os.path.expanduser(values.text(value))))


def code_folder(folder: Path, value: Document) -> Path:
    path = local_path(folder, value)
    if not os.path.isdir(path):
        raise Invalid(f"{path} is not a folder; name the folder to ship, such as `.`")
    return path


class Resolver:
    """Expands a grid's files and `pass_env` into the jobs' values. Malformed keys are left for validation."""

    def __init__(self, folder: Path, environ: Mapping[str, str]) -> None:
        self._folder = folder
        self._environ = environ
        self._matches: dict[str, dict[str, str]] = {}

    @property
    def warnings(self) -> list[str]:
        missing = [pattern for pattern, found in self._matches.items() if not found]
        return [f"pass_env: no variable here matches {pattern}." for pattern in missing]

    def resolve(self, document: dict[str, Document]) -> None:
        shared = document.get("defaults")
        passed: dict[str, str] = {}
        typed_env: Document = None
        if isinstance(shared, dict):
            document["defaults"] = shared = under("defaults", self._resolved, shared)
            passed = under("defaults", partial(self._pop_pass_env, {}), shared)
            typed_env = shared.get("env")
        if isinstance(jobs := document.get("jobs"), dict):
            read = partial(self._job, passed, typed_env if isinstance(typed_env, dict) else {})
            try:
                document["jobs"] = {name: under(name, read, job) for name, job in jobs.items()}
            except Invalid as error:
                raise error.within("jobs") from None

    def _job(self, shared_passed: dict[str, str], shared_env: dict[str, Document], job: Document) -> Document:
        if not isinstance(job, dict):
            return job
        job = self._resolved(job)
        passed = self._pop_pass_env(shared_passed, job)
        env = {} if is_unset("env", job.get("env")) else job["env"]
        if passed and isinstance(env, dict):  # a value in `env` overrides one from `pass_env`
            job["env"] = {name: value for name, value in passed.items() if name not in shared_env} | env
        return job

    def _resolved(self, keys: dict[str, Document]) -> dict[str, Document]:
        """Resolve a grid's files and `start_at` in a copy of a job's keys, which a YAML alias may share with others."""
        if not is_unset("start_at", keys.get("start_at")):
            seconds = under("start_at", values.future_time, keys["start_at"])
            keys = keys | {"start_at": datetime.fromtimestamp(seconds, UTC).isoformat()}
        if not isinstance(keys.get("grid"), dict):
            return dict(keys)
        return keys | {"grid": under("grid", self._axes, keys["grid"])}

    def _axes(self, grid: dict[str, Document]) -> dict[str, Document]:
        return {name: under(name, self._axis, axis) for name, axis in grid.items()}

    def _axis(self, axis: Document) -> Document:
        if not isinstance(axis, dict) or set(axis) not in ({"lines"}, {"csv"}):
            return axis
        ((kind, file),) = axis.items()
        path = Path("-") if file == "-" else local_path(self._folder, file)
        return read_lines(path) if kind == "lines" else read_csv(path)

    def _pop_pass_env(self, inherited: dict[str, str], keys: dict[str, Document]) -> dict[str, str]:
        if "pass_env" not in keys:
            return inherited
        given = keys.pop("pass_env")
        if is_unset("pass_env", given):
            return {}
        patterns = under("pass_env", values.listed(values.word, commas=True), given)
        return {name: value for pattern in patterns for name, value in self._matching(pattern).items()}

    def _matching(self, pattern: str) -> dict[str, str]:
        """The submitter's variables that match a pattern. Wildcards skip ROTA_*, so the token is not passed
        by accident.
        """
        if pattern not in self._matches:
            self._matches[pattern] = {
                name: under(name, storable, value)
                for name, value in self._environ.items()
                if name == pattern
                or (fnmatchcase(name, pattern) and name.isidentifier() and not name.startswith("ROTA_"))
            }
        return self._matches[pattern]
