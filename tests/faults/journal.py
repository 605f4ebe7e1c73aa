"""An independent reader of the journal, which applies the fencing rules itself and imports nothing from Rota."""

import json
from typing import NamedTuple


class Claim(NamedTuple):
    """A processor's claim to leadership. Its offset is the epoch of the batches that follow."""

    offset: int
    time: float
    metrics_url: str


class Journal:
    """The accepted facts, as plain dicts with `position`, `epoch` and the time they were `written` added."""

    def __init__(self):
        self.facts = []
        self.claims = []
        self.fenced = 0
        """How many batches were written but ignored, because their epoch or sequence number was wrong."""
        self._next = None
        self._pieces = []

    def feed(self, offset, value, time):
        try:
            record = json.loads(value)
            kind = record["type"]
        except (ValueError, TypeError, KeyError):
            return
        if kind == "claim.v1":
            self.claims.append(Claim(offset, time, record.get("metrics_url")))
            self._next, self._pieces = 1, []
        elif kind in ("batch.v1", "batch_part.v1"):
            for fact in self._accept(record):
                self.facts.append(
                    fact | {"position": len(self.facts) + 1, "epoch": record["epoch"], "written": time}
                )

    def of(self, kind, since=0, **fields):
        """The facts of a type such as `node.lost`, after the first `since`."""
        kind += ".v1"
        return [
            fact for fact in self.facts[since:] if fact["type"] == kind and fields.items() <= fact.items()
        ]

    def _accept(self, record):
        current = self._next is not None and record["epoch"] == self.claims[-1].offset
        if not current or record["sequence"] != self._next:
            if current and record["sequence"] > self._next:
                self._next = None
            self.fenced += 1
            return []
        self._next += 1
        if "facts" in record:
            return record["facts"]
        self._pieces.append(record["text"])
        if not record["last"]:
            return []
        text, self._pieces = "".join(self._pieces), []
        return json.loads(text)
