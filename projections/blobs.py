"""Which blobs a journal needs. A backup copies exactly these, and garbage collection may delete any other.

Needed are the code, environment files and attachments of the experiments and schedules that have not been removed,
the stored outputs that have neither been removed nor expired, and each project's current synced files. A blob is
stored before a fact names it, so garbage collection also honours leases: see `rota.api.stores.leases`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from rota.projections.expiry import Expiry
from rota.schemas.base import codec
from rota.schemas.http.manifest import Manifest
from rota.schemas.http.outputs import OutputManifest
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.spec.experiment import ExperimentSpec

ReadManifest = Callable[[str], bytes | None]
"""Gives the content of the blob with this digest, or None if it cannot be had."""

NAMING = (facts.ExperimentSubmitted, facts.ScheduleAdded, facts.FoldersPublished, facts.OutputsStored)
"""The facts that name blobs."""
REOPENING = (facts.JobRetried, facts.SearchExtended)
"""The facts after which a removed experiment needs its code again."""
OBSERVED = (*NAMING, *REOPENING, facts.ExperimentRemoved, facts.ScheduleRemoved, facts.OutputsExpired)
"""All the facts that `NeededBlobs` looks at."""


class Need(NamedTuple):
    """One reference to a blob, and whose it is."""

    digest: str
    purpose: str
    user: str | None
    project: str


class _Submission(NamedTuple):
    user: str
    project: str
    shipped: dict[str, str]
    """A description of each blob that came with it, by digest."""


class NeededBlobs:
    """Collects the blobs that facts refer to. Pass every fact to `observe`, and then call `resolve` or `needs`."""

    def __init__(self) -> None:
        self._submissions: dict[int, _Submission] = {}
        self._schedules: dict[tuple[str, str], _Submission] = {}
        self._removed: set[int] = set()
        self._publications: dict[str, list[facts.FoldersPublished]] = {}
        self._output_manifests: dict[int, dict[tuple[str, int, str], str]] = {}
        """By experiment, the latest output manifest of each job, attempt and node."""

    def observe(self, batch: Iterable[Fact]) -> None:
        for fact in batch:
            if type(fact) is facts.ExperimentSubmitted:
                self._submissions[fact.experiment] = _submission(
                    fact.user, fact.spec, f"experiment {fact.experiment}"
                )
            elif type(fact) is facts.ScheduleAdded:
                label = f"{fact.user}'s schedule {fact.schedule}"
                self._schedules[fact.user, fact.schedule] = _submission(
                    fact.user, fact.spec.experiment, label
                )
            elif type(fact) is facts.ScheduleRemoved:
                self._schedules.pop((fact.user, fact.schedule), None)
            elif type(fact) is facts.FoldersPublished:
                self._publications.setdefault(fact.project, []).append(fact)
            elif type(fact) is facts.OutputsStored:
                stored = self._output_manifests.setdefault(fact.experiment, {})
                stored[fact.job, fact.attempt, fact.node] = fact.manifest
            elif type(fact) is facts.ExperimentRemoved:
                self._removed.add(fact.experiment)
                self._output_manifests.pop(fact.experiment, None)
            elif type(fact) is facts.OutputsExpired:
                expiry, stored = Expiry.of(fact), self._output_manifests.get(fact.experiment, {})
                for key in [key for key in stored if expiry.covers(key[0].partition("/")[2])]:
                    del stored[key]
            elif type(fact) is facts.JobRetried or type(fact) is facts.SearchExtended:
                self._removed.discard(fact.experiment)

    def resolve(self, read: ReadManifest) -> dict[str, str]:
        """Each needed digest, with a description. A manifest that cannot be read is listed without its files.

        Raises `codec.Malformed` for a manifest that does not decode, since its files are then unknown.
        """
        needed: dict[str, str] = {}
        for need in self.needs(read):
            needed.setdefault(need.digest, need.purpose)
        return needed

    def needs(self, read: ReadManifest, synced_since: Mapping[str, float] | None = None) -> Iterator[Need]:
        """Every reference to a needed blob. `synced_since` adds a project's versions that were current after a time."""
        kept = (each for number, each in self._submissions.items() if number not in self._removed)
        for user, project, shipped in (*kept, *self._schedules.values()):
            yield from (Need(digest, purpose, user, project) for digest, purpose in shipped.items())
        for project, publications in self._publications.items():
            since = (synced_since or {}).get(project, float("inf"))
            for fact, following in zip(publications, [*publications[1:], None], strict=True):
                if following is None or following.at > since:
                    yield from _synced(fact, read)
        for number, stored in self._output_manifests.items():
            user, project, _ = self._submissions.get(number) or _Submission("", "", {})
            for (job, _, _), manifest in stored.items():
                for digest, purpose in _outputs(manifest, job, read):
                    yield Need(digest, purpose, user, project)


def named_by(fact: Fact, read: ReadManifest) -> Iterable[str]:
    """The blobs that one fact names, itself or through a manifest. Raises `codec.Malformed`."""
    if type(fact) is facts.ExperimentSubmitted:
        return fact.spec.blobs
    if type(fact) is facts.ScheduleAdded:
        return fact.spec.experiment.blobs
    if type(fact) is facts.FoldersPublished:
        return [need.digest for need in _synced(fact, read)]
    if type(fact) is facts.OutputsStored:
        return [digest for digest, _ in _outputs(fact.manifest, fact.job, read)]
    return ()


def _submission(user: str, spec: ExperimentSpec, label: str) -> _Submission:
    purposes = dict.fromkeys(spec.blobs, f"an attachment of {label}")
    for name, files in spec.workspace.environments.items():
        purposes[files.blob] = f"the environment {name!r} of {label}"
    if spec.workspace.code:
        purposes[spec.workspace.code] = f"the code of {label}"
    return _Submission(user, spec.project, purposes)


def _synced(fact: facts.FoldersPublished, read: ReadManifest) -> Iterator[Need]:
    project = fact.project
    yield Need(fact.manifest, f"a list of the synced files of project {project}", None, project)
    if (content := read(fact.manifest)) is not None:
        try:
            manifest = codec.decode(content, Manifest)
        except codec.Malformed as error:
            raise codec.Malformed(f"the list of the synced files of project {project}: {error}") from None
        for path, version in manifest.files.items():
            purpose = f"the synced file {path!r} of project {project}"
            yield Need(version.digest, purpose, manifest.publishers.get(path), project)


def _outputs(digest: str, job: str, read: ReadManifest) -> Iterator[tuple[str, str]]:
    yield digest, f"the list of the persisted outputs of {job}"
    if (content := read(digest)) is not None:
        try:
            manifest = OutputManifest.decode(content)
        except codec.Malformed as error:
            raise codec.Malformed(f"the list of the persisted outputs of {job}: {error}") from None
        for entry in manifest.entries:
            purpose = f"the output {entry.path.decode(errors='replace')!r} of {job}"
            yield from ((block, purpose) for block in entry.blocks)
