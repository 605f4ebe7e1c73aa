"""Read the key `notify`."""

from typing import cast

from rota.schemas.spec.notifications import (
    DEFAULT_CHANNEL,
    MAX_CHANNELS_AN_EXPERIMENT,
    NO_CHANNEL,
    WORK_EVENTS,
    Notify,
    WorkEvent,
)
from rota.specfile.document import Document, Invalid
from rota.specfile.readers import values as v


def notify(value: Document) -> list[Notify]:
    """Read a channel's name, a mapping with `channel` and `on`, a list of either, or `none`."""
    if isinstance(value, str):
        _refuse_url(value)
        if value.strip().lower() in NO_CHANNEL:
            return []
    found = v.listed(_one, commas=True)(value)
    if len(found) > MAX_CHANNELS_AN_EXPERIMENT:
        raise Invalid(f"it names more than {MAX_CHANNELS_AN_EXPERIMENT} channels; name fewer")
    return found


def _one(value: Document) -> Notify:
    if not isinstance(value, dict):
        return Notify(_channel(value))
    # A YAML 1.1 library, such as PyYAML, reads the key `on` as true, and writes it back so.
    given = {"on" if key.lower() == "true" else key: item for key, item in value.items()}
    if len(given) < len(value):
        raise Invalid("`on` is given twice, once as `true`; keep one")
    v.only_keys(given, ("channel", "on"))
    channel = v.under("channel", _channel, given["channel"]) if "channel" in given else None
    return Notify(channel, v.under("on", _events, given.get("on", "end")))


def _channel(value: Document) -> str | None:
    if isinstance(value, str):
        _refuse_url(value)
    name = v.name(value)
    if name.lower() in NO_CHANNEL:
        raise Invalid(f"`{name}` names no channel; to be told nothing, write `notify: none` alone")
    return None if name.lower() in DEFAULT_CHANNEL else name


def _refuse_url(text: str) -> None:
    if "://" in text:  # not quoted in the error, since it may hold a password
        raise Invalid(
            "give a channel's name, and not a URL; `rota notify ls` lists those that an admin has named"
        )


def _events(value: Document) -> tuple[WorkEvent, ...]:
    if not (events := v.listed(v.choice(*WORK_EVENTS), commas=True)(value)):
        raise Invalid(f"it lists no event; choose from {', '.join(WORK_EVENTS)}")
    return cast(tuple[WorkEvent, ...], tuple(events))
