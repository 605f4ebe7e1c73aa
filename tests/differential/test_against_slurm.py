"""The cases in cases.sh give the same output, files and exit codes under Debian's Slurm and under Rota.

The other tests here run Rota's agent and simulator on that Slurm.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from difflib import unified_diff
from pathlib import Path
from pprint import pformat

import pytest

from rota.specfile.formats.workload_logs import SACCT_COMMAND, SINFO_COMMAND
from tests.support import slurm_shell
from tests.support.cluster import ROTA, Cluster
from tests.support.real_slurm import CPUS, MEGABYTES, NODES, RealSlurm
from tests.support.waiting import until
from tests.support.work import output, printed, submit

_PARTS = re.split(r"^### (.*)\n", Path(__file__).with_name("cases.sh").read_text(), flags=re.MULTILINE)
CASES = dict(zip(_PARTS[1::2], _PARTS[2::2], strict=True))
FIRST_ID = 1100
"""Both sides count from here, so that an id is easy to tell from other numbers."""
MASKS = {
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d": "TIME",
    r"(?<![\d:])00:00:0\d\b": "ELAPSED",
    r"(?<= )0:0\d(?=  +| UNLIMITED)": "ELAPSED",
    r"(?<!\d)1[1-9]\d\d(?![\dM])": "ID",
}
CLEAN_UP = 'scancel -u root; while [ -n "$(squeue -h)" ]; do sleep 0.2; done'


@pytest.fixture(scope="module")
def slurm():
    settings = (f"FirstJobId={FIRST_ID}", "SchedulerParameters=batch_sched_delay=0,sched_interval=1")
    with RealSlurm(*settings) as running:
        yield running.env


@pytest.fixture(scope="module")
def rota(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("rota"), "--no-agent") as cluster:
        for name in NODES:
            cluster.add_agent(
                name, "--cpus", CPUS, "--memory", f"{MEGABYTES}M", "--label", f"kind={name}feature"
            )
        filler = {"jobs": {"filler": {"command": "true", "paused": True}}}
        for _ in range(FIRST_ID - 1):
            cluster.client.submit(filler).cancel()
        yield cluster.env | slurm_shell.install(cluster)
        assert cluster.client.audit().violations == []
        assert cluster.json("simulate", "--history")["simulated"]["jobs"] >= FIRST_ID - 1


def observe(snippet, env, folder):
    def masked(text):
        text = text.replace(str(folder), "FOLDER")
        for pattern, mask in MASKS.items():
            text = re.sub(pattern, mask, text)
        return text

    folder.mkdir()
    try:
        done = slurm_shell.run(snippet, env, folder)
        files = sorted(
            (masked(str(path.relative_to(folder))), masked(path.read_text()))
            for path in folder.rglob("*")
            if path.is_file() and path.suffix != ".skip"
        )
    finally:
        slurm_shell.run(CLEAN_UP, env, folder)
    return {
        "output": masked(done.stdout).split("\n"),
        "exit code": done.returncode,
        "files": files,
    }, done.stderr


@pytest.mark.parametrize("name", CASES)
def test_rota_does_as_slurm_does(name, slurm, rota, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        sides = [
            pool.submit(observe, CASES[name], env, tmp_path / side)
            for side, env in (("s", slurm), ("r", rota))
        ]
        (expected, slurms_errors), (found, rotas_errors) = (side.result() for side in sides)
    assert any(expected["output"]) or expected["files"], f"the case shows nothing:\n{slurms_errors}"
    difference = unified_diff(
        *(pformat(each, width=300).split("\n") for each in (expected, found)), "Slurm", "Rota"
    )
    assert found == expected, "\n".join(
        [*difference, "Slurm's stderr:", slurms_errors, "Rota's:", rotas_errors]
    )


def test_agents_run_inside_a_slurm_job_and_leave_when_it_is_cancelled(slurm, tmp_path):
    with Cluster(tmp_path / "cluster", "--no-agent") as cluster:
        client = cluster.client
        env = slurm | {"ROTA_HOME": str(tmp_path / "home"), "ROTA_JOIN": cluster.json("join-token")["token"]}
        pilot = f"submit -c3 --mem=1G -t 30 --wrap 'srun -c3 {ROTA[0]} agent'"
        id = slurm_shell.run(pilot, env, tmp_path).stdout.strip()
        [node] = until(client.nodes, message=lambda: (tmp_path / f"slurm-{id}.out").read_text())
        assert (node.cpus, node.memory, node.gpus) == (3, 1 << 30, []) and node.name.endswith(f"-{id}")
        resumes = 'cd "$ROTA_OUTPUT_DIR"; cat state && exit; echo saved > state; echo up; sleep 600'
        jobs = {
            "long": {"command": "true", "time_limit": "30m"},
            "resumes": {"command": resumes, "time_limit": "20m"},
        }
        experiment = submit(client, **jobs).id
        printed(client, f"{experiment}/resumes", "up")
        assert client.job(f"{experiment}/long").state == "queued"

        slurm_shell.run(CLEAN_UP, slurm, tmp_path)
        until(lambda: client.nodes() == [])
        cluster.add_agent("lasting")
        assert client.wait(experiment, 60).state == "succeeded", (tmp_path / f"slurm-{id}.out").read_text()
        assert output(client, f"{experiment}/resumes").endswith("saved\n")


def test_simulate_reads_what_sacct_and_sinfo_print(slurm, tmp_path):
    work = "recorded $(submit -N2 --wrap 'sleep 1')"
    dump = f"{SINFO_COMMAND} > nodes; {SACCT_COMMAND} > jobs"
    done = slurm_shell.run(
        f"{work}; {dump}; {ROTA[0]} simulate --json --nodes-file nodes --jobs-file jobs", slurm, tmp_path
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["actual"]["waits"]["jobs"] == result["simulated"]["waits"]["jobs"] > 0
