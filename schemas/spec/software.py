"""What a node found a rank to run on, which an experiment names only loosely, as by an image's tag."""

from typing import Annotated

from msgspec import Meta, Struct

MAX_NAME_CHARACTERS = 512

_Text = Annotated[str, Meta(max_length=MAX_NAME_CHARACTERS)]


class Software(Struct, frozen=True, omit_defaults=True, gc=False):
    """The image or the virtual environment of one rank. What does not apply, or could not be read, is None."""

    image_id: _Text | None = None
    """Docker's id of the image: `sha256:…`."""
    image_digest: _Text | None = None
    """The name by which a registry serves exactly this image: `python@sha256:…`. One built on the node may lack it."""
    environment: _Text | None = None
    """A hash of the Python version, and of the name and version of each installed package."""
