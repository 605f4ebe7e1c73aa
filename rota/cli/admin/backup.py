"""`backup` and `restore`. Both connect to Kafka directly, so they run on a server, with its settings."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from rota.cli.admin.settings import Sectioned, settings_options
from rota.cli.display.output import json_option, note, print_json, say
from rota.cli.errors import Failure
from rota.config.catalog import refuse_unknown_keys
from rota.config.gateway import GatewaySettings
from rota.config.kafka import KafkaSettings
from rota.config.load import load
from rota.local import last_start
from rota.local.home import Home
from rota.schemas.base import codec

if TYPE_CHECKING:
    from rota.api.stores.blobs import Blobs

allow_missing_option = click.option(
    "--allow-missing-blobs", is_flag=True, help="Continue even if needed blobs are missing, and list them."
)


@click.command(cls=Sectioned)
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@allow_missing_option
@settings_options(GatewaySettings, only=("blobs",))
@settings_options(KafkaSettings)
@json_option
def backup(file: Path | None, allow_missing_blobs: bool, as_json: bool, **flags: Any) -> None:
    """Save the journal and the blobs that it needs in one file. The cluster may be up or down.

    Logs, readings and outputs that stay on nodes are not in it. Jobs' `env` values are, so keep it private.

    \b
    Example:
      rota backup /mnt/safe/rota.zip
    """
    from rota.local.backup import save

    path = (file or Path(time.strftime("rota-%Y%m%d-%H%M%S.zip"))).absolute()
    if not path.parent.is_dir():
        raise Failure(f"There is no folder {path.parent}; create it, or name another file.")
    home = Home()
    if home.last_run() is None and not load(KafkaSettings, flags).servers:
        raise Failure(f"No cluster has run in {home.folder}; run this on the server, or give --kafka.")
    kafka, blobs = _settings(home, flags)
    with _running_kafka(home, flags, kafka) as reachable:
        saved = save(reachable, blobs, path, allow_missing_blobs)
    _warn_of_missing(saved.missing)
    if as_json:
        print_json({"file": str(path), **codec.to_document(saved)})
    else:
        say(f"Saved {saved.facts} facts and {saved.blobs} blobs in {path}.")


@click.command(cls=Sectioned)
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@allow_missing_option
@settings_options(GatewaySettings, only=("blobs",))
@settings_options(KafkaSettings)
@json_option
def restore(file: Path, allow_missing_blobs: bool, as_json: bool, **flags: Any) -> None:
    """Restore a backup into a new home or Kafka. Unfinished work is held until an admin unpauses it.

    \b
    Example:
      ROTA_HOME=/srv/rota rota restore /mnt/safe/rota.zip
    """
    from rota.local.backup import opened

    home = Home()
    kafka, blobs = _settings(home, flags)
    first, is_other_journal = home.last_run() is None, _is_another_journal(home, kafka)
    with opened(file, blobs, allow_missing_blobs) as checked, _running_kafka(home, flags, kafka) as reachable:
        restored = checked.restore(reachable)
    if is_other_journal:
        note(f"{home.folder} keeps its own history; start servers on this one with the same flags.")
    else:
        _remember_locations(home, flags, kafka.servers if first else None)
    _warn_of_missing(restored.missing)
    if as_json:
        print_json(codec.to_document(restored))
        return
    say(f"Restored {restored.facts} facts and {restored.blobs} blobs. Start the servers now.")
    if restored.held:
        held = ", ".join(map(str, restored.held))
        say(f"Unfinished, and held until `rota unpause ID` or `rota cancel ID`: {held}.")


def _settings(home: Home, flags: Mapping[str, Any]) -> tuple[KafkaSettings, "Blobs"]:
    """The Kafka settings and the blob store: from the flags, and otherwise those that this home last used."""
    from rota.api.stores.blobs import Blobs

    refuse_unknown_keys(home.folder)
    known = home.shared_with("server", load(KafkaSettings, flags).servers)
    known = known | last_start.variables(home, last_start.read(home))
    return load(KafkaSettings, flags, known), Blobs.of(load(GatewaySettings, flags, known))


@contextmanager
def _running_kafka(home: Home, flags: Mapping[str, Any], kafka: KafkaSettings) -> Iterator[KafkaSettings]:
    """Yield the settings of a running Kafka. If the embedded broker is down, it is run for the block."""
    from rota.local.cluster import broker_alone
    from rota.local.running import is_up, orphans

    run = home.last_run()
    external = load(KafkaSettings, flags).servers or (run and not run.embedded)
    if external or is_up(home) or "kafka" in orphans(home):
        yield kafka
    else:
        with broker_alone(kafka, note) as embedded:
            yield embedded


def _is_another_journal(home: Home, kafka: KafkaSettings) -> bool:
    """Whether this home already uses a different Kafka or topic prefix. A restore must not switch it over."""
    if (run := home.last_run()) is None:
        return False
    prefix = last_start.read(home).locations.get("topic_prefix", kafka.prefix)
    return (kafka.servers, kafka.prefix) != (run.shared["server"]["ROTA_KAFKA"], prefix)


def _remember_locations(home: Home, flags: Mapping[str, Any], servers: str | None) -> None:
    """Record where the backup was restored, for the next `rota up`. `servers=None` keeps the home's Kafka."""
    last = last_start.read(home)
    locations = last_start.locations_with(home, last, flags)
    restored = last.locations | {key: locations[key] for key in ("topic_prefix", "blobs")}
    last_start.write(home, replace(last, locations=restored, kafka=servers or last.kafka))


def _warn_of_missing(missing: Mapping[str, str]) -> None:
    for digest, purpose in missing.items():
        note(f"Missing: {digest} ({purpose})")
