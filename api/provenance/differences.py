"""`rota diff`, apart from files: each side becomes a flat table of settings and results, to be compared."""

import shlex
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct

from rota.api.provenance.hardware import RankFinder
from rota.api.provenance.origins import SHORT_HASH_CHARACTERS, code_of
from rota.api.queries.view import ClusterView, ending, select
from rota.projections.live.experiment import Experiment, Group
from rota.schemas.base import codec
from rota.schemas.base.ids import Ref
from rota.schemas.http.provenance import Change, Diff
from rota.schemas.spec.experiment import WHOLE
from rota.schemas.spec.git import COMMIT_TAG, DIRTY_TAG
from rota.schemas.spec.policy import Actor

MAX_CHANGES = 1000
MAX_GROUPS = 1000
MAX_SAMPLED_JOBS = 1000
"""How many jobs of each side are looked at for the hardware and software that they ran on."""
MAX_VALUE_CHARACTERS = 2000
UNKNOWN, HIDDEN = "unknown", "(hidden)"

_NOT_SETTINGS = {"launch", "shape", "shared", "needs_hooks", "excluded_nodes", "runtime"}
_DESCRIBED_APART = {
    "env",
    "tasks",
    "attachments",
    "priority",
    "cpu_millis",
    "gpu_millis",
    "memory_bytes",
    "gpu_memory_bytes",
    "resources",
}

Path = tuple[str, str]
"""A group's name, which is empty unless groups are compared by name, and a setting, which is empty for the group."""
Table = dict[Path, str]


class Comparison(NamedTuple):
    """A diff without its files, and the pairs of archives that differ and that the caller may read."""

    diff: Diff
    archives: list[tuple[str, str | None, str | None]]
    """What each pair is, such as `the shipped code`, and its two blobs."""


def compare(view: ClusterView, actor: Actor, a: Ref, b: Ref) -> Comparison:
    first, second = experiments = view.experiment(a.experiment), view.experiment(b.experiment)
    owns_both = all(actor.owns(each.user, each.spec.project) for each in experiments)
    spans = select(first, a), select(second, b)
    by_name = any(len(each) > 1 for each in spans)
    left, right = (
        _table(view, experiment, ref, by_name, owns_both) for experiment, ref in ((first, a), (second, b))
    )
    changes = [
        Change(_dotted(*path), *_shortened(left.get(path), right.get(path)))
        for path in _comparable(left, right)
        if left.get(path) != right.get(path)
    ]
    notes = list(_notes(experiments, spans, owns_both))
    if len(changes) > MAX_CHANGES:
        notes.append(f"{len(changes) - MAX_CHANGES:,} more settings differ; compare single jobs.")
    diff = Diff(a=str(a), b=str(b), changes=changes[:MAX_CHANGES], files=[], notes=notes)
    return Comparison(diff, list(_archives(first, second)) if owns_both else [])


def _comparable(left: Table, right: Table) -> Iterator[Path]:
    """The paths of both tables. A group that only one side has is a single difference, not one for each setting."""
    for group, setting in left | right:
        if not (group and setting) or ((group, "") in left and (group, "") in right):
            yield group, setting


def _dotted(group: str, setting: str) -> str:
    return ".".join(filter(None, (group and f"jobs.{group}", setting)))


def _table(view: ClusterView, experiment: Experiment, ref: Ref, by_name: bool, private: bool) -> Table:
    """`private` adds what only the owner and admins may know, even to differ."""
    spec, code = experiment.spec, code_of(experiment, whole_hash=False)
    found: dict[str, object] = {
        "name": spec.name,
        "user": experiment.user,
        "project": spec.project,
        "deadline": spec.deadline,
        "outputs": spec.workspace.outputs,
        "sync": spec.workspace.sync,
        "code.hash": code.hash,
        "code.folder": code.folder,
        "code.git_commit": code.git_commit or UNKNOWN,
        "code.git_dirty": UNKNOWN if code.git_dirty is None else code.git_dirty,
        **{f"tags.{key}": value for key, value in spec.tags.items() if key not in (COMMIT_TAG, DIRTY_TAG)},
    }
    if private:
        found |= {f"submitter.{name}": value for name, value in spec.workspace.process_env.items()}
    table = {("", setting): value for setting, value in found.items()}
    finder, spans = RankFinder(view), select(experiment, ref)[:MAX_GROUPS]
    for group, start, stop in spans:
        own = Ref(experiment.id, group.name, ref.cell)
        described = _settings(group, ref.cell, private) | {"state": ending(experiment, own) or "unfinished"}
        described |= _ran_on(view, finder, group, start, min(stop, start + MAX_SAMPLED_JOBS // len(spans)))
        if stop - start == 1:
            described |= _results(view, group, start)
        if by_name:
            described[""] = "present"
        table |= {(group.name if by_name else "", setting): value for setting, value in described.items()}
    return {path: _text(value) for path, value in table.items() if value not in (None, [], (), {})}


def _settings(group: Group, cell: int | None, private: bool) -> dict[str, object]:
    spec, launch, shape = group.spec, group.spec.launch, group.spec.shape
    found: dict[str, object] = {}
    for task in launch.tasks:
        name = "command" if len(launch.tasks) == 1 else f"tasks.{task.name}"
        found[name] = task.command if isinstance(task.command, str) else shlex.join(task.command)
        found[f"{name}.count"] = task.count
    if len(launch.tasks) > 1:
        found["tasks"] = [task.name for task in launch.tasks]
    found |= {f"env.{name}": value if private else HIDDEN for name, value in launch.env.items()}
    found |= {"cpus": shape.cpu_millis / WHOLE, "memory": shape.memory_bytes or None}
    found |= {"gpu_share": shape.gpu_millis / WHOLE, "priority": group.priority}
    found |= {"gpu_memory": shape.gpu_memory_bytes or None}
    found |= {f"resources.{name}": count for name, count in shape.resources}
    for part in (shape, launch, spec):
        found |= _fields(part)
    if private:
        given = spec.attachments_of(cell or 0)
        found |= {f"attachments.{name}": blob[:SHORT_HASH_CHARACTERS] for name, blob in given.items()}
    if cell is not None:
        found |= {"grid": None, "time_limit": group.time_limit(cell)}
    return found


def _fields(part: Struct) -> dict[str, object]:
    return {
        name: getattr(part, name)
        for name in part.__struct_fields__
        if name not in _NOT_SETTINGS and name not in _DESCRIBED_APART
    }


def _ran_on(view: ClusterView, finder: RankFinder, group: Group, start: int, stop: int) -> dict[str, object]:
    jobs = view.attempts(group, start, stop).values()
    ranks = [rank for attempts in jobs for rank in finder.ranks(group, attempts[-1])]
    gpus = [gpu for rank in ranks for gpu in rank.gpus]
    found: dict[str, object] = {
        "ran_on.nodes": _distinct(rank.node for rank in ranks),
        "ran_on.gpus": _distinct(gpu.model for gpu in gpus),
        "ran_on.driver": _distinct(gpu.driver for gpu in gpus),
    }
    if group.spec.shape.runtime != "process":
        found["ran_on.image"] = _distinct(rank.image_id for rank in ranks)
    if group.spec.launch.environment:
        found["ran_on.environment"] = _distinct(rank.environment_hash for rank in ranks)
    return found


def _results(view: ClusterView, group: Group, index: int) -> dict[str, object]:
    found: dict[str, object] = {f"params.{name}": value for name, value in group.params(index).items()}
    if attempts := view.attempts(group, index, index + 1).get(index):
        found |= {"attempts": attempts[-1].number, "exit_code": attempts[-1].exit_code}
        found |= {f"metrics.{name}": value for name, value in attempts[-1].metrics.items()}
    return found


def _distinct(values: Iterable[str | None]) -> str | None:
    return ", ".join(sorted({value or UNKNOWN for value in values})) or None


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    return codec.encode(value).decode().removesuffix(".0")


def _shortened(a: str | None, b: str | None) -> tuple[str | None, str | None]:
    """Long values are cut to the part around their first difference."""
    if max(len(a or ""), len(b or "")) <= MAX_VALUE_CHARACTERS:
        return a, b
    same = sum(1 for _ in takewhile(bool, map(str.__eq__, a or "", b or "")))
    start = max(0, same - MAX_VALUE_CHARACTERS // 10)
    stop = start + MAX_VALUE_CHARACTERS
    a, b = (text and "…" * (start > 0) + text[start:stop] + "…" * (len(text) > stop) for text in (a, b))
    return a, b


def _notes(
    experiments: Iterable[Experiment], spans: Iterable[list[tuple[Group, int, int]]], owns_both: bool
) -> Iterator[str]:
    for experiment in {each.id: each for each in experiments}.values():
        if not experiment.spec.workspace.code:
            yield f"Experiment {experiment.id} shipped no code, so what its files held is unknown."
    if not owns_both:
        yield "Only the owner of both, or an admin, can compare `env` values and the lines of code."
    if any(len(each) > MAX_GROUPS for each in spans):
        yield f"Only the first {MAX_GROUPS:,} entries of `jobs` were compared; name one."
    if any(
        stop - start > MAX_SAMPLED_JOBS // len(each[:MAX_GROUPS]) for each in spans for _, start, stop in each
    ):
        yield "`ran_on` covers only the first jobs of a large grid."


def _archives(first: Experiment, second: Experiment) -> Iterator[tuple[str, str | None, str | None]]:
    a, b = first.spec.workspace, second.spec.workspace
    if a.code and b.code and a.code != b.code:
        yield "the shipped code", a.code, b.code
    for name in sorted(a.environments | b.environments):
        old, new = (each.environments[name].blob if name in each.environments else None for each in (a, b))
        if old != new:
            yield f"the files of {name}", old, new
