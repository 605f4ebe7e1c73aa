"""Hide the secrets in a decoded record, by the names of the fields that hold them.

Names are matched at any depth and in any type of record, so a new type that carries a spec or a key is covered too. A
user's parameter or label with such a name is hidden as well, which does no harm.
"""

from typing import Any

HIDDEN = "[hidden]"

_SECRETS = {"key", "tick_key"}
_MAY_HOLD_ENV = {"source", "shared"}
"""An experiment's file as submitted, and the list of what its jobs have in common."""
_VARIABLES = {"env", "process_env"}


def masked(document: Any) -> Any:
    if isinstance(document, list):
        return [masked(each) for each in document]
    if not isinstance(document, dict):
        return document
    return {name: _masked_field(name, value) for name, value in document.items()}


def _masked_field(name: str, value: Any) -> Any:
    if name in _VARIABLES and isinstance(value, dict):
        return dict.fromkeys(value, HIDDEN)
    if name in _SECRETS | _MAY_HOLD_ENV and value and isinstance(value, str | list):
        return HIDDEN
    return masked(value)
