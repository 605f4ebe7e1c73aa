"""Where on this node a rank runs, and under which account."""

import os
import pwd
from functools import cache
from typing import NamedTuple

from rota.agents.errors import StartError
from rota.agents.owner import Owner
from rota.agents.state.store import RankState
from rota.config.agent import SUBMITTER
from rota.schemas.messages.orders import Start


class Account(NamedTuple):
    """The Unix account that a job runs as."""

    name: str
    home: str
    owner: Owner | None = None
    """None for the agent's own account."""


class NodeDirs(NamedTuple):
    """The folders, and the `--run-as` setting, that all ranks of a node share."""

    outputs: str
    metrics: str
    run_as: str


class RankContext:
    """One rank's start order, saved state, paths and account, as passed to hooks and runtimes.

    Creating one touches no file. Hooks fill in `mounts` and `copied_in` later, on their own thread.
    """

    __slots__ = (
        "_account",
        "_run_as",
        "abandoned",
        "copied_in",
        "experiment",
        "experiment_dir",
        "job",
        "metrics_file",
        "mounts",
        "output_dir",
        "outputs",
        "pid",
        "rank_id",
        "rank_state",
        "start",
    )

    def __init__(self, rank_id: int, start: Start, rank_state: RankState, node_dirs: NodeDirs) -> None:
        self.rank_id = rank_id
        self.start = start
        self.rank_state = rank_state
        self.experiment, _, self.job = start.job.partition("/")
        self.outputs = start.workspace.outputs or node_dirs.outputs
        self.experiment_dir = f"{self.outputs}/{self.experiment}"
        self.output_dir = f"{self.experiment_dir}/{self.job}"
        self.metrics_file = f"{node_dirs.metrics}/{rank_id}"
        self._run_as = node_dirs.run_as
        self._account: Account | None = None
        self.mounts: list[str] = []
        """Folders that a container must have at the same path, such as the shipped code."""
        self.copied_in: list[str] = []
        """Input folders to copy into a running container that does not mount them."""
        self.pid: int | None = None
        """The pid of the current task's first process, once the keeper has reported it."""
        self.abandoned = False
        """Set when the rank is stopped during preparation, so that a slow step such as an image pull gives up."""

    @property
    def account(self) -> Account:
        """The account that the rank runs as. Raises StartError if the node has no such account, or forbids it."""
        self._account = self._account or account_for(self.start.user, self._run_as)
        return self._account

    @property
    def workdir(self) -> str:
        return self.workdir_under(self.rank_state.folder or self.start.workspace.folder or self.output_dir)

    def workdir_under(self, folder: str) -> str:
        workdir = self.start.launch.workdir
        return os.path.join(folder, self.shipped_path(workdir)) if workdir else folder

    def shipped_path(self, path: str) -> str:
        """Translate a path in the submitter's folder to the shipped copy on this node.

        Other paths are unchanged.
        """
        place, code = self.start.workspace.shipped_paths.get(path), self.rank_state.folder
        return os.path.normpath(f"{code}/{place}") if place and code else path


@cache
def own_account() -> Account:
    try:
        entry = pwd.getpwuid(os.geteuid())
    except KeyError:  # the uid has no passwd entry, as under `docker run --user 1234`
        return Account(str(os.geteuid()), os.environ.get("HOME", "/"))
    return Account(entry.pw_name, entry.pw_dir)


def account_for(user: str, run_as: str) -> Account:
    """The account that runs this user's jobs."""
    if not run_as:
        return own_account()
    name = user if run_as == SUBMITTER else run_as
    try:
        owner, home = Owner.named(name), pwd.getpwnam(name).pw_dir
    except KeyError:
        raise StartError(f"there is no account named {name!r} to run as; create it") from None
    if owner.uid == 0 and run_as == SUBMITTER:
        raise StartError("--run-as submitter runs nothing as root; submit as another user")
    return Account(name, home, None if owner.uid == os.geteuid() else owner)
