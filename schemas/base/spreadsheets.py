"""Keeping users' text from being run as a formula when a spreadsheet opens a CSV file."""

import re

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def is_formula(text: str) -> bool:
    """Whether a cell needs a leading apostrophe to stay text. A signed number does not."""
    return text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
