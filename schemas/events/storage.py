"""Events about stored files."""

from msgspec import Struct

from rota.schemas.events.attempts import OfAttempt
from rota.schemas.events.base import Acted
from rota.schemas.events.experiments import ExperimentActed, OfExperiment
from rota.schemas.events.nodes import NodeActed, OfNode


class FoldersPublished(Acted):
    """A project's synced folders changed. `removed` is the path that `rota sync --remove` took out, if any."""

    project: str
    removed: str | None = None


class OutputsStored(OfAttempt):
    """What the attempt wrote on `node` was copied to the blob store: after its end if `final`, else as it ran."""

    node: str
    files: int
    size: int
    final: bool


class OutputsPinned(ExperimentActed):
    """`rota keep` set or lifted a pin. `part` is the group or job, and null for the whole experiment."""

    part: str | None


class ErrandSent(NodeActed):
    """A file operation (an "errand"), such as removing or uploading outputs, was sent to a node."""

    id: str
    kind: str


class ErrandDone(OfNode):
    """A node finished a file operation (an "errand"). `error` is null if it succeeded."""

    id: str
    error: str | None


STORAGE_DATA: dict[str, type[Struct]] = {
    "rota.folders.published.v1": FoldersPublished,
    "rota.outputs.stored.v1": OutputsStored,
    "rota.outputs.expired.v1": OfExperiment,
    "rota.outputs.pinned.v1": OutputsPinned,
    "rota.outputs.unpinned.v1": OutputsPinned,
    "rota.errand.sent.v1": ErrandSent,
    "rota.errand.done.v1": ErrandDone,
}
