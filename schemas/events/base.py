"""What the shapes of all public events share."""

from typing import Annotated

from msgspec import Meta, Struct

CONTENT_TYPE = "application/cloudevents+json"
POSITION_DIGITS = 20
MAX_LISTED = 100
"""Lists in events are cut to this length. A count beside each list gives its full length."""
MAX_TEXT = 500

Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]


class Acted(Struct):
    """The base of events that a user caused. `actor` is that user."""

    actor: str
