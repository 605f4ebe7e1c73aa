"""Real programs that submit to Slurm, or look for it, against Rota's commands."""

import os
import subprocess
import sys

import pytest

from rota.local.kafka.distribution import cache_folder
from rota.local.kafka.java import find_java, find_maven, maven_environment
from tests.support import slurm_shell
from tests.support.cluster import Cluster

SUBMITIT = """
import os, pathlib, time, submitit

class Counter(submitit.helpers.Checkpointable):
    runs = 0
    def __call__(self):
        self.runs += 1
        if self.runs == 1:
            pathlib.Path("started").touch()
            time.sleep(600)
        return self.runs, os.environ["SLURM_RESTART_COUNT"]

def where():
    job, torch = submitit.JobEnvironment(), submitit.helpers.TorchDistributedEnvironment().export()
    return job.global_rank, job.local_rank, job.hostnames[job.node], torch.world_size, torch.master_addr

executor = submitit.AutoExecutor(folder="logs/%j")
assert executor.cluster == "slurm"
executor.update_parameters(timeout_min=60, slurm_array_parallelism=2, slurm_partition="dev", mem_gb=1)
counter, array = executor.submit(Counter()), executor.map_array(pow, [2, 3, 4], [2, 2, 2])
failing = executor.submit(int, "x")
while not os.path.exists("started"):
    time.sleep(0.1)
counter._interrupt()
print(counter.result(), [job.result() for job in array], "ValueError" in str(failing.exception()))
executor.update_parameters(nodes=2, tasks_per_node=2)
print(*executor.submit(where).results())
"""
HYDRA = """
import os, pathlib, hydra

@hydra.main(version_base=None)
def main(config):
    pathlib.Path(f"result-{config.x}").write_text(os.environ["SLURM_ARRAY_TASK_ID"])

if __name__ == "__main__":
    main()
"""
DASK = """
import os
from dask_jobqueue import SLURMCluster
from distributed import Client

local = {"host": "127.0.0.1:0", "dashboard_address": None}
workers = ["--host", "127.0.0.1", "--no-dashboard"]
options = {"scheduler_options": local, "worker_extra_args": workers, "log_directory": "logs"}
with SLURMCluster(cores=1, memory="1GB", **options) as slurm:
    slurm.scale(jobs=2)
    with Client(slurm) as client:
        client.wait_for_workers(2, 120)
        print(len(set(client.run(os.getenv, "SLURM_JOB_ID").values())), client.submit(sum, [1, 2]).result())
"""
SNAKEFILE = """
rule all:
    input: "a.txt", "b.txt"

rule make:
    output: "{name}.txt"
    threads: 2
    resources: runtime=5, mem_mb=1000, slurm_account="default"
    shell: "echo {wildcards.name} $SLURM_CPUS_PER_TASK $SLURM_STEP_ID > {output}"
"""
NEXTFLOW = r"""
process square {
    cpus 2
    memory '500 MB'
    time '5m'
    array 2
    input: val n
    output: stdout
    script: "printf '%s:%s' \$(( $n * $n )) \$SLURM_CPUS_PER_TASK"
}
workflow { Channel.of(1, 2, 3, 4) | square | view }
"""
NEXTFLOW_POM = """<project>
  <modelVersion>4.0.0</modelVersion><groupId>rota</groupId><artifactId>tests</artifactId><version>1</version>
  <dependencies><dependency>
    <groupId>io.nextflow</groupId><artifactId>nextflow</artifactId><version>24.10.0</version>
  </dependency></dependencies>
</project>"""
MPI = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    int rank, sum;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d %d %s\n", rank, sum, getenv("ROTA_NODE"));
    return MPI_Finalize();
}
"""
# Lightning's packages import PyTorch, which its detection of Slurm does not need. So their __init__ files are skipped.
LIGHTNING = """
import sys, types

for name in ("", ".utilities", ".plugins", ".plugins.environments"):
    package = sys.modules[f"lightning_fabric{name}"] = types.ModuleType(name)
    package.__path__ = ["lightning_fabric" + name.replace(".", "/")]
from lightning_fabric.plugins.environments.slurm import SLURMEnvironment

slurm = SLURMEnvironment()
slurm.validate_settings(num_devices=2, num_nodes=2)
ranks = slurm.global_rank(), slurm.node_rank(), slurm.local_rank(), slurm.world_size()
print(*ranks, SLURMEnvironment.detect(), slurm.main_address, slurm.main_port)
"""


@pytest.fixture(scope="module")
def env(broker, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("slurm"), "--no-agent", broker=broker) as cluster:
        for name in ("n1", "n2"):
            cluster.add_agent(name, "--cpus", 4)
        path = slurm_shell.install(cluster)["PATH"].replace(":", f":{os.path.dirname(sys.executable)}:", 1)
        yield cluster.env | {"PATH": path, "ROTA_TOKEN": cluster.client.create_token("bea").token}


def run(env, folder, name, text, snippet):
    (folder / name).write_text(text)
    done = slurm_shell.run(snippet, env, folder, 220)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done.stdout.splitlines()


def test_submitit_with_a_checkpoint_an_array_and_two_nodes(env, tmp_path):
    assert run(env, tmp_path, "main.py", SUBMITIT, "python main.py") == [
        "(2, '1') [4, 9, 16] True",
        "(0, 0, 'n1', 4, 'n1') (1, 1, 'n1', 4, 'n1') (2, 0, 'n2', 4, 'n1') (3, 1, 'n2', 4, 'n1')",
    ]


def test_hydras_launcher(env, tmp_path):
    sweep = "python app.py --multirun hydra/launcher=submitit_slurm hydra.launcher.timeout_min=2 +x=a,b,c >&2"
    assert run(env, tmp_path, "app.py", HYDRA, f"{sweep} && cat result-?") == ["012"]


def test_dask_jobqueue(env, tmp_path):
    ends = 'while [ -n "$(squeue -h)" ]; do sleep 0.2; done'
    assert run(env, tmp_path, "main.py", DASK, f"python main.py && {ends}") == ["2 3"]


def test_snakemakes_plugin(env, tmp_path):
    polling = "--slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2"
    snakemake = f"XDG_CACHE_HOME=$PWD/cache snakemake --executor slurm --jobs 2 {polling} >&2"
    assert run(env, tmp_path, "Snakefile", SNAKEFILE, f"{snakemake} && cat a.txt b.txt") == ["a 2 0", "b 2 0"]


def test_lightning_detects_its_ranks(env, tmp_path):
    install = (
        "python -m pip install -q --no-deps --target . lightning-fabric==2.6.6 lightning-utilities==0.15.3"
    )
    job = "submit -W -N2 --ntasks-per-node=2 -o out --wrap 'srun python main.py | sort'"
    id, *ranks = run(env, tmp_path, "main.py", LIGHTNING, f"{install} >&2 && {job} && cat out")
    assert ranks == [f"{rank} {rank // 2} {rank % 2} 4 True n1 {15000 + int(id)}" for rank in range(4)]


def test_nextflow_with_arrays(env, tmp_path):
    cache = cache_folder()
    java, maven = find_java(cache, print), find_maven(cache, print)
    (tmp_path / "pom.xml").write_text(NEXTFLOW_POM)
    fetch = [maven, "--quiet", "--batch-mode", "dependency:copy-dependencies", "-DoutputDirectory=libs"]
    subprocess.run(fetch, cwd=tmp_path, env=maven_environment(java, cache), check=True)
    packages = ("java.lang", "java.util", "java.io", "java.nio.file.spi", "sun.nio.fs")
    opened = " ".join(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in packages)
    offline = "NXF_OFFLINE=true NXF_DISABLE_CHECK_LATEST=true NXF_HOME=$PWD/home"
    nextflow = f"{offline} {java} {opened} -cp 'libs/*' nextflow.cli.Launcher -q"
    lines = run(
        env, tmp_path, "main.nf", NEXTFLOW, f"{nextflow} run main.nf -process.executor=slurm -ansi-log false"
    )
    assert sorted(lines) == ["16:2", "1:2", "4:2", "9:2"]


def test_mpirun_starts_its_ranks_on_both_nodes(env, tmp_path):
    settings = {
        **dict.fromkeys(("oob_tcp_if_include", "btl_tcp_if_include"), "lo"),
        "btl": "self,tcp",
        "if_base_do_not_resolve": "1",
        "hwloc_base_binding_policy": "none",
    }
    env = env | {f"OMPI_MCA_{name}": value for name, value in settings.items()}
    job = "sbatch -Q -W -N2 --ntasks-per-node=2 -o out -e err --wrap 'mpirun --allow-run-as-root ./a.out'"
    lines = run(env, tmp_path, "main.c", MPI, f"mpicc main.c && {job} && sort out || ! cat err")
    assert lines == ["0 6 n1", "1 6 n1", "2 6 n2", "3 6 n2"]
