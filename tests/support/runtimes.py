"""A cluster for running jobs in every runtime, with and without `--run-as`."""

import contextlib
import tempfile
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.docker import IMAGE

AGENTS = {"plain": (), "run-as": ("--run-as", "submitter")}
RUNTIMES = {"process": {}, "image": {"image": IMAGE}, "container": {"container": "workbench"}}


@contextlib.contextmanager
def cluster_for_runtimes(broker, docker_engine):
    """A cluster with no node yet, in a folder that every account can enter, beside the container `workbench`."""
    with contextlib.ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # other accounts cannot enter pytest's
        top.chmod(0o755)
        stack.callback(docker_engine.client.remove_container, docker_engine.up("workbench"), force=True)
        yield stack.enter_context(Cluster(top, "--no-agent", broker=broker, env=docker_engine.env))
