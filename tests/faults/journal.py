"""The journal as an outsider reads it, from the rules in docs/architecture.md. It imports nothing of Rota's."""

import json
from typing import NamedTuple


class Claim(NamedTuple):
    offset: int
    time: float
    metrics_url: str


class Journal:
    """Facts are plain dicts, with their `position`, their `epoch` and the time they were `written` added."""

    def __init__(self):
        self.facts = []
        self.claims = []
        self.fenced = 0
        """Batches that were written, and do not count."""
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
