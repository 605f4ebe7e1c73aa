"""Validate a whole document, and convert it to an `ExperimentSpec`."""

from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec.structs import replace

from rota.schemas.base import codec
from rota.schemas.base.ids import Ref
from rota.schemas.spec.experiment import MAX_GROUPS, MAX_JOBS, ExperimentSpec, GroupSpec, Workspace
from rota.schemas.spec.search import BEST_SUFFIX
from rota.specfile.document import MAX_BYTES, Document, Invalid, nearest
from rota.specfile.job import is_unset, read_group, read_keys
from rota.specfile.keys import EXPERIMENT_KEYS, TOP_LEVEL_JOB_KEYS, unknown_key
from rota.specfile.readers import attachments, environment, values
from rota.specfile.readers.outputs import check_inputs
from rota.specfile.readers.values import under

MAX_SOURCE_CHARACTERS = 1_000_000
EXAMPLE = "{jobs: {hello: {command: echo hi}}}"


def _source(value: Document) -> str:
    if not isinstance(value, str) or len(value) > MAX_SOURCE_CHARACTERS:
        raise Invalid(f"it must be text of at most {MAX_SOURCE_CHARACTERS:,} characters")
    return value


# The keys under `submission`, which the client fills in from the submitter's machine.
_SUBMISSION_KEYS: dict[str, values.Reader[Any]] = {
    "code": values.digest,
    "environments": environment.submitted_files,
    "shipped_paths": environment.inner_paths,
    "folder": values.absolute_path,
    "folder_optional": values.boolean,
    "process_env": values.pairs,
    "source": _source,
    "tags": values.pairs,
    "attachments": attachments.by_group,
}


def from_document(document: Document) -> ExperimentSpec:
    """Validate a document and build its spec. Raises `Invalid`, with the path of the bad key."""
    given = values.mapping(document, EXAMPLE)
    top: dict[str, Any] = {}
    for key, value in given.items():
        if (
            key not in EXPERIMENT_KEYS
            and key not in ("submission", *TOP_LEVEL_JOB_KEYS)
            and not key.startswith("x-")
        ):
            raise unknown_key(key, in_job=False)
        if key in EXPERIMENT_KEYS and key not in ("jobs", "defaults") and not is_unset(key, value):
            top[key] = under(key, EXPERIMENT_KEYS[key].read, value)
    submission = under("submission", _submission, given.get("submission") or {})
    groups = _groups(given)
    for name, attached in submission.get("attachments", {}).items():
        if name not in groups:
            raise Invalid("there is no such job", ("submission", "attachments", name))
        groups[name].attachments = attached
        _require_new_agent(groups[name])
    return ExperimentSpec(
        name=top.get("name") or next(iter(groups)),
        groups=groups,
        project=top.get("project", "default"),
        deadline=top.get("deadline"),
        workspace=Workspace(
            code=submission.get("code", top.get("code")),
            folder=submission.get("folder"),
            folder_optional=submission.get("folder_optional", False),
            outputs=top.get("outputs"),
            sync=top.get("sync"),
            process_env=submission.get("process_env", {}),
            environments=submission.get("environments", {}),
            shipped_paths=submission.get("shipped_paths", {}),
        ),
        source=submission.get("source"),
        tags=submission.get("tags", {}),
        notify=top.get("notify"),
    )


def _submission(value: Document) -> dict[str, Any]:
    given = values.mapping(value, "{folder: /home/me/work}")
    values.only_keys(given, _SUBMISSION_KEYS)
    return {key: under(key, _SUBMISSION_KEYS[key], item) for key, item in given.items() if item is not None}


def _groups(given: dict[str, Document]) -> dict[str, GroupSpec]:
    jobs, shared = given.get("jobs"), given.get("defaults")
    if not jobs:
        raise Invalid(f"there are no jobs; write it like {EXAMPLE}", ("jobs",) if "jobs" in given else ())
    under("jobs", partial(values.mapping, example="{hello: {command: echo hi}}"), jobs)
    if len(jobs) > MAX_GROUPS:
        raise Invalid(f"at most {MAX_GROUPS:,} jobs can be written out; use a grid for more", ("jobs",))
    defaults = {} if is_unset("defaults", shared) else under("defaults", read_keys, shared)
    at_top = {key: given[key] for key in TOP_LEVEL_JOB_KEYS if key in given}
    defaults = read_keys(at_top) | defaults
    if len(codec.encode([shared, at_top])) * len(jobs) > 2 * MAX_BYTES:
        raise Invalid(
            "copied into every job, they would pass 64 MiB; make them smaller, or use a grid", ("defaults",)
        )
    groups: dict[str, GroupSpec] = {}
    total = 0
    for key, value in jobs.items():
        try:
            name = values.job_name(key)
            if name in groups:
                raise Invalid("another job has this name; rename one")
            groups[name] = read_group(name, defaults, value or {})
            total += groups[name].size
            if total > MAX_JOBS:
                raise Invalid(f"this brings the experiment past {MAX_JOBS:,} jobs; split it into several")
        except Invalid as error:
            raise error.within("jobs", key) from None
    _check_needs(groups)
    check_inputs(groups, defaults.get("inputs"))
    if ranked := {name for name, group in groups.items() if group.objective}:
        for name, group in groups.items():
            if name.endswith(BEST_SUFFIX) and name.removesuffix(BEST_SUFFIX) in ranked:
                raise Invalid("this name means the best job of another group; choose another", ("jobs", name))
            if not ranked.isdisjoint(group.needs):
                _require_new_agent(group)  # for the link to the best job's folder
    return groups


def _require_new_agent(group: GroupSpec) -> None:
    group.shape = replace(group.shape, needs_hooks=True)


def _check_needs(groups: dict[str, GroupSpec]) -> None:
    graph = {name: group.needs for name, group in groups.items() if group.needs}
    for name, needs in graph.items():
        for needed in needs:
            if needed not in groups:
                raise Invalid(
                    f"there is no job {needed!r}; {_suggestion(needed, groups)}", ("jobs", name, "needs")
                )
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        shown = " needs ".join(cycle if len(cycle) <= 8 else [*cycle[:4], "...", *cycle[-2:]])
        cause = f"these jobs form a cycle, so none could start ({shown}); remove one of those needs"
        raise Invalid(cause, ("jobs", cycle[0], "needs")) from None


def _suggestion(needed: str, groups: dict[str, GroupSpec]) -> str:
    if (grid := Ref.of(0, needed.removesuffix(BEST_SUFFIX)).group) in groups:
        return f"a job can wait only for a whole grid, so write `{grid}`"
    near = nearest(needed, groups)
    return f"did you mean `{near}`?" if near else "name one of those under `jobs`"
