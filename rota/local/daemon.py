"""`rota up --detach`: a background supervisor that reports its start-up progress to the CLI over a pipe."""

import contextlib
import logging
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from rota.config.load import SettingsError
from rota.fs import os_errors
from rota.local.errors import LocalError
from rota.local.home import Home
from rota.local.kafka.java import Say
from rota.schemas.base import codec
from rota.streams.kafka.errors import KafkaRefused, KafkaUnreachable

_START_ERRORS = {kind.__name__: kind for kind in (KafkaUnreachable, KafkaRefused, SettingsError, LocalError)}


def start_detached(flags: Mapping[str, Any], say: Say) -> None:
    """Start the supervisor, and return when the cluster is ready. If the start fails, raise its error here."""
    home = Home()
    home.create()
    # No flag is a secret, so they can go on the command line.
    command = [sys.executable, "-P", "-m", "rota.local.daemon", codec.encode(flags).decode()]
    with home.log("supervisor").open("ab") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, start_new_session=True
        )
    try:
        for line in process.stdout or ():
            kind, text = codec.decode(line, tuple[str, str])
            if kind == "ready":
                return
            if kind in _START_ERRORS:
                process.wait()
                raise _START_ERRORS[kind](text)
            say(text)
    except KeyboardInterrupt:
        process.terminate()
        process.wait()
        raise
    raise LocalError(f"The start was cut short; see {home.log('supervisor')}.")


def _report(kind: str, text: str = "") -> None:
    with contextlib.suppress(BrokenPipeError):  # the CLI that started this process may have exited
        os.write(sys.stdout.fileno(), codec.encode((kind, text)) + b"\n")


def _main() -> None:
    from rota.local.cluster import supervised

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        with supervised(codec.parse(sys.argv[1]), lambda text: _report("progress", text)) as cluster:
            cluster.start_kafka()
            cluster.start_roles()
            os.chdir("/")
            _report("ready")
            cluster.serve()
    except tuple(_START_ERRORS.values()) as error:
        _report(type(error).__name__, str(error))
    except OSError as error:
        if os_errors.is_unnamed_disk_error(error):
            error.filename = str(Home().folder)
        _report(LocalError.__name__, os_errors.describe(error) if error.strerror else f"{error}.")
    except KeyboardInterrupt:
        logging.info("Stopped")


if __name__ == "__main__":
    _main()
