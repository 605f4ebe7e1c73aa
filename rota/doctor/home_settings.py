"""The settings with which Rota's roles run in a home, as far as its files and this process's variables say."""

from typing import TypeVar

from rota.config import Settings
from rota.config.load import load
from rota.local import last_start
from rota.local.home import Home

S = TypeVar("S", bound=Settings)


def settings_of(home: Home, cls: type[S]) -> S:
    """Raises ReportableError or OSError if a setting or a file of the home is unusable."""
    start, run = last_start.read(home), home.last_run()
    return load(
        cls, start.flags, {**last_start.variables(home, start), **(run.shared["server"] if run else {})}
    )
