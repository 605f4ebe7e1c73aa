"""examples/distributed with real PyTorch, on two nodes that share no files."""

import asyncio
import os

import pytest
import rattler

from rota.local.kafka.distribution import cache_folder
from tests.support.docs import ROOT
from tests.support.isolated import NODES, IsolatedCluster
from tests.support.work import output, printed

EXAMPLE = ROOT / "examples/distributed/distributed.yaml"

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture
def pytorch():
    """The `bin` folder of conda-forge's build for CPUs, which is kept in the cache."""
    prefix = cache_folder() / "pytorch"

    async def install():
        wanted, machine = ["pytorch-cpu", "numpy"], rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], wanted, virtual_packages=machine)
        await rattler.install(records, prefix, cache_dir=cache_folder() / "packages", show_progress=False)

    if not (prefix / "complete").exists():
        asyncio.run(install())
        (prefix / "complete").touch()
    return prefix / "bin"


def test_both_ranks_resume_from_their_checkpoint(pytorch, broker, tmp_path):
    with IsolatedCluster(tmp_path, "--cpus", "1", "--address", "127.0.0.1", broker=broker) as cluster:
        member, path = cluster.member, f"{pytorch}{os.pathsep}{os.environ['PATH']}"
        cluster.rota("submit", EXAMPLE, env=cluster.member_env | {"PATH": path})
        printed(member, "1/train", "step 200:")
        member.cancel(1)
        assert member.wait(1, 120).state == "cancelled"
        member.retry(1)
        assert member.wait(1, 600).state == "succeeded"
        assert {rank.node for rank in member.job("1/train").attempts[-1].ranks} == set(NODES)
        logs = [output(member, "1/train", rank=rank) for rank in (0, 1)]
    resumed = [log.partition("resumed after step ")[2].partition("\n")[0] for log in logs]
    assert resumed[0] == resumed[1] and int(resumed[0]) >= 200
    assert "step 100:" not in logs[0] and "step 2000:" in logs[0]
