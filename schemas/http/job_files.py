"""The list of one job's output files."""

from msgspec import Struct


class OutputFile(Struct):
    """One file. In a gang, the nodes' folders are listed together, so a path may appear once for each node."""

    path: str
    size: int
    node: str


class OutputFiles(Struct, kw_only=True):
    """What one attempt wrote. `count` and `size` are of all its files, of which `files` has the first."""

    attempt: int
    count: int
    size: int
    files: list[OutputFile]
    missing: list[str]
    """For each node whose files cannot be read now, the reason."""
