"""`backup` and `restore`. Both speak to Kafka itself, so they run on a server, with its settings."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rota.cli.errors import Failure
from rota.cli.output import json_option, note, print_json, say
from rota.cli.settings import Sectioned, settings_options
from rota.local.home import Home
from rota.schemas import codec
from rota.schemas.settings.catalog import refuse_unknown_keys
from rota.schemas.settings.gateway import GatewaySettings
from rota.schemas.settings.kafka import KafkaSettings
from rota.schemas.settings.load import load

if TYPE_CHECKING:
    from rota.api.stores.blobs import Blobs


@click.command(cls=Sectioned)
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@settings_options(GatewaySettings, only=("blobs",))
@settings_options(KafkaSettings)
@json_option
def backup(file: Path | None, as_json: bool, **flags: Any) -> None:
    """Save the journal and the shipped files in one file. The cluster may be up or down.

    Jobs' output, their logs and the readings are not in it. Their `env` values are, so keep it private.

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
    with _stores(flags) as (kafka, blobs):
        manifest = save(kafka, blobs, path)
    if as_json:
        print_json({"file": str(path), "facts": manifest.facts, "blobs": manifest.blobs})
    else:
        say(f"Saved {manifest.facts} facts and {manifest.blobs} blobs in {path}.")


@click.command(cls=Sectioned)
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@settings_options(GatewaySettings, only=("blobs",))
@settings_options(KafkaSettings)
@json_option
def restore(file: Path, as_json: bool, **flags: Any) -> None:
    """Fill a new home, or a new Kafka, from a backup. Unfinished work is held until an admin unpauses it.

    \b
    Example:
      ROTA_HOME=/srv/rota rota restore /mnt/safe/rota.zip
    """
    from rota.local.backup import opened

    with opened(file) as checked, _stores(flags) as (kafka, blobs):
        restored = checked.restore(kafka, blobs)
    if as_json:
        print_json(codec.to_document(restored))
        return
    say(f"Restored {restored.facts} facts and {restored.blobs} blobs. Start the servers now.")
    if restored.held:
        held = ", ".join(map(str, restored.held))
        say(f"Unfinished, and held until `rota unpause ID` or `rota cancel ID`: {held}.")


@contextmanager
def _stores(flags: Mapping[str, Any]) -> Iterator[tuple[KafkaSettings, "Blobs"]]:
    """The embedded broker is started for the while, if the cluster is down."""
    from rota.api.stores.blobs import Blobs
    from rota.local.cluster import broker_alone
    from rota.local.running import is_up

    home = Home()
    refuse_unknown_keys(home.folder)
    given = load(KafkaSettings, flags).servers
    shared = home.shared_with("server", given)
    kafka = load(KafkaSettings, flags, shared)
    blobs = Blobs(load(GatewaySettings, flags, shared).blobs or str(home.folder / "blobs"))
    run = home.last_run()
    if given or is_up(home) or (run and not run.embedded):
        yield kafka, blobs
    else:
        with broker_alone(kafka, note) as embedded:
            yield embedded, blobs
