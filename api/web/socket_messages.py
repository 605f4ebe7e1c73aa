"""The messages that the WebSockets send, from which `/asyncapi.json` is generated."""

from msgspec import Struct

from rota.api.queries.node_summaries import NodeSummary
from rota.api.queries.overview import Overview
from rota.schemas import views
from rota.schemas.http.curves import AttemptPoint


class End(Struct, tag="end", omit_defaults=True):
    """The last message. For work, `state` is the one in which it ended."""

    state: str | None = None


class Log(Struct, tag="log", omit_defaults=True):
    """Bytes of one rank's output, as `text` or, if they are not UTF-8, as `base64`. `next` is the offset after them."""

    job: str
    attempt: int
    rank: int
    offset: int
    next: int
    text: str | None = None
    base64: str | None = None


class Metric(Struct):
    """One value of a metric that a job reported."""

    job: str
    name: str
    value: float
    step: int | None
    time: str


class ResourceReadings(Struct, tag="resources"):
    """Readings of ranks, and the metrics that their jobs reported."""

    points: list[views.RankPoint]
    metrics: list[Metric]


class ExperimentSnapshot(Struct, tag="snapshot"):
    """An experiment at a journal position. `more` is true when the limit left some jobs out."""

    position: int
    experiment: views.Experiment
    more: bool


class ExperimentChange(ExperimentSnapshot, tag="change"):
    """An experiment, with only the jobs that changed."""


class BriefCluster(Overview, kw_only=True):
    """The cluster, with only what an overview shows of each node."""

    nodes: list[NodeSummary]  # type: ignore[assignment]


class ClusterSnapshot(Struct, tag="snapshot"):
    """The cluster, with its newest and its unfinished experiments."""

    cluster: Overview
    experiments: list[views.ExperimentSummary]


class ClusterChange(Overview, tag="change", kw_only=True):
    """The cluster, with only the nodes and experiments that changed."""

    removed_nodes: list[str]
    experiments: list[views.ExperimentSummary]


class BriefClusterSnapshot(Struct, tag="snapshot"):
    """A snapshot for a client that asked for `brief`."""

    cluster: BriefCluster
    experiments: list[views.ExperimentSummary]


class BriefClusterChange(BriefCluster, tag="change", kw_only=True):
    """A change for a client that asked for `brief`."""

    removed_nodes: list[str]
    experiments: list[views.ExperimentSummary]


class CurvesSnapshot(Struct, tag="snapshot"):
    """A job's metrics so far, by name."""

    curves: dict[str, list[views.CurvePoint]]


class CurvesChange(CurvesSnapshot, tag="change"):
    """New points of a job's metrics."""


class AttemptCurvesSnapshot(Struct, tag="snapshot"):
    """One attempt's metrics so far, for a client that named an `attempt`. It replaces any earlier snapshot."""

    curves: dict[str, list[AttemptPoint]]


class AttemptCurvesChange(AttemptCurvesSnapshot, tag="change"):
    """New points of one attempt's metrics."""


class Refusal(Struct, tag="refusal"):
    """In place of an HTTP error, for a client that connects with `?refusal=message`. The socket then closes."""

    status: int
    detail: str


class Problems(Struct, tag="problems"):
    """All of the cluster's present problems."""

    problems: list[views.ClusterProblem]
