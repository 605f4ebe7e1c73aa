"""Whose the blobs are, and the outputs that nodes have reported. It reads all history, so it runs in a worker."""

import time
from collections import Counter
from typing import NamedTuple

from rota.api.queries.expiry import reported_sizes
from rota.api.queries.garbage import facts_of, unreadable
from rota.api.queries.view import ClusterView
from rota.api.stores import leases
from rota.api.stores.blobs import Blobs
from rota.projections.blobs import OBSERVED, NeededBlobs
from rota.schemas.base import codec
from rota.schemas.journal import facts

Owner = tuple[str, str]
"""A user and a project. Either is empty where there is none."""


class Stored(NamedTuple):
    """What the journal and the blob store say of disk use, in bytes."""

    owners: dict[int, Owner]
    outputs: Counter[tuple[int, str]]
    """By experiment and node."""
    own_folders: set[int]
    """The experiments that name their own `outputs` folder, which nodes do not measure."""
    blobs: Counter[Owner]
    """A blob that several need is counted once, for the first of them."""
    seconds: float = 0.0
    """How long the count took."""


def stored(view: ClusterView, url: str) -> Stored:
    began = time.monotonic()
    blobs, references, found = Blobs(url), NeededBlobs(), Stored({}, Counter(), set(), Counter())
    for fact in facts_of(view, OBSERVED):
        references.observe([fact])
        if type(fact) is facts.ExperimentSubmitted:
            found.owners[fact.experiment] = (fact.user, fact.spec.project)
            if fact.spec.workspace.outputs:
                found.own_folders.add(fact.experiment)
    for number in found.owners.keys() - view.history.removed:
        for _, node, size in reported_sizes(view, number):
            if node in view.state.nodes:
                found.outputs[number, node] += size
    sizes = {entry.digest or entry.name: entry.size for entry in blobs.scan()}
    try:
        for need in references.needs(blobs.content):
            found.blobs[need.user or "", need.project] += sizes.pop(need.digest, 0)
    except codec.Malformed as error:
        raise unreadable(error) from None
    for lease in leases.listed(blobs):
        if lease.kind == "user":
            found.blobs[lease.holder, ""] += sizes.pop(lease.digest, 0)
    found.blobs["", ""] += sum(sizes.values())
    return found._replace(seconds=time.monotonic() - began)
