"""Which blobs a journal refers to. A backup copies exactly these, and any other blob may be deleted.

Blobs that only carry a file operation's data, such as the outputs of `rota get`, are transient and never needed. A
blob is stored before a fact names it, so garbage collection must spare recent blobs.
"""

from collections.abc import Callable, Iterable, Iterator

from rota.schemas.base import codec
from rota.schemas.http.manifest import Manifest
from rota.schemas.http.outputs import OutputManifest
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact

ReadManifest = Callable[[str], bytes | None]
"""Gives the content of the blob with this digest, or None if it cannot be had."""


class NeededBlobs:
    """Collects the blobs that facts refer to. Pass every fact to `observe`, and then call `resolve`."""

    def __init__(self) -> None:
        self._shipped: dict[str, str] = {}
        """A description of each archive shipped with a submission, by digest. They outlive `rota rm`, for reruns."""
        self._sync_manifests: dict[str, str] = {}
        """The project of each manifest of synced folders, by digest."""
        self._output_manifests: dict[int, dict[tuple[str, int, str], str]] = {}
        """By experiment, the latest output manifest of each job, attempt and node since the last `rota rm`."""

    def observe(self, batch: Iterable[Fact]) -> None:
        for fact in batch:
            if type(fact) is facts.ExperimentSubmitted:
                workspace = fact.spec.workspace
                if workspace.code:
                    self._shipped.setdefault(workspace.code, f"the code of experiment {fact.experiment}")
                for name, files in workspace.environments.items():
                    purpose = f"the environment {name!r} of experiment {fact.experiment}"
                    self._shipped.setdefault(files.blob, purpose)
                for digest in fact.spec.blobs:
                    self._shipped.setdefault(digest, f"an attachment of experiment {fact.experiment}")
            elif type(fact) is facts.FoldersPublished:
                self._sync_manifests[fact.manifest] = fact.project
            elif type(fact) is facts.OutputsStored:
                stored = self._output_manifests.setdefault(fact.experiment, {})
                stored[fact.job, fact.attempt, fact.node] = fact.manifest
            elif type(fact) is facts.ExperimentRemoved:
                self._output_manifests.pop(fact.experiment, None)

    def resolve(self, read: ReadManifest) -> dict[str, str]:
        """Each needed digest, with a description. A manifest that cannot be read is listed without its files.

        Raises `codec.Malformed` for a manifest that does not decode, since its files are then unknown.
        """
        needed: dict[str, str] = {}
        for digest, purpose in self._references(read):
            needed.setdefault(digest, purpose)
        return needed

    def _references(self, read: ReadManifest) -> Iterator[tuple[str, str]]:
        yield from self._shipped.items()
        for digest, project in self._sync_manifests.items():
            yield digest, f"a list of the synced files of project {project}"
            if (content := read(digest)) is not None:
                for path, version in codec.decode(content, Manifest).files.items():
                    yield version.digest, f"the synced file {path!r} of project {project}"
        for stored in self._output_manifests.values():
            for (job, _, _), digest in stored.items():
                yield digest, f"the list of the persisted outputs of {job}"
                if (content := read(digest)) is not None:
                    for entry in OutputManifest.decode(content).entries:
                        purpose = f"the output {entry.path.decode(errors='replace')!r} of {job}"
                        yield from ((block, purpose) for block in entry.blocks)
