"""From an experiment file, a mapping or posted JSON to a checked `ExperimentSpec`.

Every source first becomes a *document* (`document`), in which each scalar is the text as typed. On the
submitter's machine `files` adds local values, such as paths. `experiment` then checks the document against
the table in `keys`: once in the client, with line numbers, and again in the gateway, which trusts no client.

It may import `fs` and the schemas.
"""

from rota.schemas.spec.experiment import ExperimentSpec
from rota.specfile.document import Invalid, decode, read_json
from rota.specfile.experiment import from_document

__all__ = ["Invalid", "from_document", "from_json"]


def from_json(body: bytes) -> ExperimentSpec:
    """The experiment in the body of a request. Raises `Invalid`."""
    return from_document(read_json(decode(body)))
