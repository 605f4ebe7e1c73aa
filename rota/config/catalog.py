"""Every server setting in one place, so that a misspelt key is caught whichever role reads the file."""

import difflib
from pathlib import Path

from rota.config import Settings
from rota.config.agent import AgentSettings
from rota.config.gateway import GatewaySettings
from rota.config.kafka import KafkaSettings
from rota.config.load import Setting, SettingsError, describe, read_file
from rota.config.processor import ProcessorSettings
from rota.config.up import BrokerSettings, JoinSettings, UpSettings

CLASSES: dict[str, type[Settings]] = {
    "This machine": UpSettings,
    "Agent": AgentSettings,
    "Gateway": GatewaySettings,
    "Processor": ProcessorSettings,
    "Kafka": KafkaSettings,
    "Joining nodes": JoinSettings,
    "Replicated brokers": BrokerSettings,
}


def by_key(*classes: type[Settings]) -> dict[str, Setting]:
    """The settings of these classes, or of all, by key. If two classes share a key, the first one's is used."""
    found: dict[str, Setting] = {}
    for cls in classes or CLASSES.values():
        for setting in describe(cls):
            found.setdefault(setting.key, setting)
    return found


def refuse_unknown_keys(home: Path) -> None:
    known = by_key()
    for key in read_file(home):
        if key not in known:
            nearest = difflib.get_close_matches(key, known, n=1)
            fix = f"did you mean {nearest[0]}?" if nearest else "the keys are those of `rota up --help`."
            raise SettingsError(f"{home / 'rota.toml'} has the unknown key {key!r}; {fix}")
