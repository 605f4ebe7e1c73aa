"""Keep a gateway's database, logs and blobs from the other accounts of its machine."""

import os

from rota.api.stores.blobs import Blobs
from rota.config.gateway import GatewaySettings
from rota.config.load import home_folder
from rota.fs.permissions import PRIVATE_UMASK, make_folder, restrict

_OWN_FILES = ("history.db*", "series.db*", "logs", "lock")


def make_private(settings: GatewaySettings) -> None:
    """Restrict existing files to their owner, and set the umask for new ones. Call before the gateway starts."""
    # SQLite creates its own files. No job inherits this umask, since a gateway starts none.
    os.umask(PRIVATE_UMASK)
    folder = settings.gateway_dir or home_folder() / "gateway"
    if not make_folder(folder):
        # A folder that the user made may hold more than the gateway's files, such as a node's outputs.
        for pattern in _OWN_FILES:
            for path in folder.glob(pattern):
                restrict(path)
    Blobs.of(settings).make_private()
