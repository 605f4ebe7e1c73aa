"""Real torchrun, Lightning and Accelerate on CPUs, on two nodes that share no files."""

import os

import pytest

from tests.support.conda import conda_environment
from tests.support.docs import ROOT
from tests.support.isolated import NODES, IsolatedCluster
from tests.support.work import output, printed

EXAMPLE = ROOT / "examples/distributed/distributed.yaml"

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def pytorch():
    """The `bin` folder of conda-forge's build for CPUs, which is kept in the cache."""
    return conda_environment("launchers", "pytorch-cpu", "numpy", "lightning", "accelerate") / "bin"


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


LIGHTNING = """
import os, lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, _):
        total = int(self.all_gather(self.global_rank).sum())
        print(f"worker {self.global_rank} of {self.trainer.world_size} sums {total}")
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

nodes, each = int(os.environ["PET_NNODES"]), int(os.environ["PET_NPROC_PER_NODE"])
trainer = lightning.Trainer(
    accelerator="cpu", strategy="ddp", num_nodes=nodes, devices=each, max_steps=1, barebones=True
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(8, 1)))
"""
ACCELERATE = """
import accelerate, torch
state = accelerate.Accelerator(cpu=True)
total = int(state.gather(torch.tensor([state.process_index])).sum())
print(f"worker {state.process_index} of {state.num_processes} sums {total}")
"""


@pytest.fixture(scope="module")
def with_gpus(broker, tmp_path_factory):
    """The GPUs are only declared. They decide how many workers a rank has, and those compute on CPUs."""
    flags = ("--cpus", "2", "--gpus", "2", "--address", "127.0.0.1")
    with IsolatedCluster(tmp_path_factory.mktemp("launchers"), *flags, broker=broker) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("script", "launcher", "gpus"),
    [
        (LIGHTNING, "python", 1),
        (LIGHTNING, "python", 2),
        (ACCELERATE, "python", 1),
        (ACCELERATE, "torchrun", 2),
    ],
    ids=[
        "lightning, one GPU",
        "lightning, two GPUs",
        "accelerate, one GPU",
        "accelerate under torchrun, two GPUs",
    ],
)
def test_each_worker_of_a_gang_finds_the_others(pytorch, with_gpus, tmp_path, script, launcher, gpus):
    (tmp_path / "train.py").write_text(script)
    flags = ("--code", ".", "--ranks", 2, "--placement", "spread", "--gpus", gpus, "--time-limit", "5m")
    env = with_gpus.member_env | {"PATH": f"{pytorch}{os.pathsep}{os.environ['PATH']}"}
    log = with_gpus.rota("run", *flags, "--", launcher, "train.py", env=env, cwd=tmp_path, timeout=400).stdout
    workers = 2 * gpus
    for number in range(workers):
        assert f"worker {number} of {workers} sums {sum(range(workers))}" in log
