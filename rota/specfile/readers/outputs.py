"""The job keys `inputs` and `persist`."""

import re

from rota.schemas.base.ids import Ref
from rota.schemas.base.units import format_duration, quote
from rota.schemas.http.outputs import MAX_PATTERNS
from rota.schemas.spec.experiment import GroupSpec, Input
from rota.schemas.spec.search import BEST_SUFFIX
from rota.specfile.document import Document, Invalid, nearest
from rota.specfile.readers import values

MIN_PERSIST_SECONDS = 1.0
_ON, _OFF = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def persist(value: Document) -> float | None:
    """The seconds between copies, 0 for a copy at the end only, or None for no copy."""
    typed = values.word(value).lower()
    if typed in _ON + _OFF:
        return 0.0 if typed in _ON else None
    try:
        seconds = values.duration(typed)
    except ValueError:
        raise Invalid(f"{quote(typed)} is not true, false or a time between copies, such as 10m") from None
    if seconds < MIN_PERSIST_SECONDS:
        raise Invalid(f"copies must be at least {format_duration(MIN_PERSIST_SECONDS)} apart")
    return seconds


def inputs(value: Document) -> list[Input]:
    if isinstance(value, str) and "," in value and not re.search(r"[\[{]", value):
        value = value.split(",")
    found = values.listed(_input)(value)
    if len(found) > 10_000 or sum(bool(each.only) for each in found) > MAX_PATTERNS:
        raise Invalid(f"a job can name 10,000 inputs, and {MAX_PATTERNS} of them with a pattern; name fewer")
    return found


def _input(value: Document) -> Input:
    typed = values.word(value)
    if "\\" in typed or "$" in typed:
        raise Invalid(f"{quote(typed)} has a \\ or a $, which mean nothing here; write it like fit/*.json")
    names = [name for name in typed.split("/") if name not in ("", ".")]
    if typed.startswith("/") or ".." in names or not names:
        raise Invalid(f"{quote(typed)} does not name a job; write it like prepare, fit/*.json or 41/prepare")
    if len(names) > 1 and re.fullmatch(r"[1-9][0-9]{0,14}", names[0]):
        return Input(values.name(names[1]), "/".join(names[2:]), int(names[0]))
    return Input(values.name(names[0]), "/".join(names[1:]))


def check_inputs(groups: dict[str, GroupSpec], shared: list[Input] | None) -> None:
    """Check that each job's inputs come from jobs that it needs, directly or not.

    `shared` is the `inputs` of `defaults`. There, an input that a job does not need is dropped instead of
    refused.
    """
    for name, group in groups.items():
        if not group.inputs:
            continue
        is_shared = group.inputs is shared
        group.inputs = [_with_best(groups, each) for each in group.inputs]
        needed = _needed(groups, group, {Ref.of(0, each.job).group for each in group.inputs})
        errors = {each: error for each in group.inputs if (error := _input_error(groups, each, needed))}
        if is_shared:
            unneeded = {each for each in errors if not _input_error(groups, each, set(groups))}
            group.inputs = [each for each in group.inputs if each not in unneeded]
            errors = {each: error for each, error in errors.items() if each not in unneeded}
        if errors:
            raise Invalid(next(iter(errors.values())), ("jobs", name, "inputs"))


def _with_best(groups: dict[str, GroupSpec], given: Input) -> Input:
    """Read `GROUP.best` of this experiment, unless a job has that very name."""
    name = given.job.removesuffix(BEST_SUFFIX)
    is_best = given.experiment is None and given.job not in groups and name in groups
    return Input(name, given.only, best=True) if is_best else given


def _needed(groups: dict[str, GroupSpec], group: GroupSpec, sought: set[str | None]) -> set[str]:
    """The groups that a group needs, directly or not. The search stops early once it has found all of
    `sought`.
    """
    found = set(group.needs)
    pending = list(found)
    missing = (sought & groups.keys()) - found
    while pending and missing:
        further = set(groups[pending.pop()].needs) - found
        found |= further
        missing -= further
        pending += further
    return found


def _input_error(groups: dict[str, GroupSpec], given: Input, needed: set[str]) -> str | None:
    if given.experiment is not None:
        if str(given.experiment) in needed:
            return f"`{given.experiment}` could be a job of this file or an experiment; rename the job"
        return None
    ref = Ref.of(0, given.job)
    source = groups.get(ref.group or "")
    if source is None:
        near = nearest(given.job, groups)
        fix = f"did you mean `{near}`?" if near else "name one under `jobs`, or another's like 41/prepare"
        return f"there is no job {given.job!r}; {fix}"
    if ref.cell is not None and (not source.grid or ref.cell >= source.size):
        return (
            f"there is no job {given.job!r}; the last is {source.job_name(str(ref.group), source.size - 1)}"
        )
    if given.best and source.objective is None:
        return f"{ref.group} has no `minimize` or `maximize`, so no job is its best"
    if ref.group not in needed:
        return f"{ref.group} might not have ended when this job starts; add it to `needs`"
    return None
