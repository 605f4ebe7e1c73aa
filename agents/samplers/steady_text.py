"""Text for the node's inventory that changes seldom, since each change is a fact in the journal."""

import time

HOLD_SECONDS = 600.0


class SteadyText:
    """A description of a problem. It appears and goes at once, but other wording replaces it only every so often."""

    def __init__(self) -> None:
        self.text = ""
        self._set_at = 0.0

    def update(self, text: str) -> None:
        if not (text and self.text) or time.monotonic() - self._set_at >= HOLD_SECONDS:
            self.text, self._set_at = text, time.monotonic()
