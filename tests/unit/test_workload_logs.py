"""`rota simulate` on sacct's output and on the Standard Workload Format."""

import gzip
import json
import subprocess

import pytest

from tests.support.cluster import ROTA

SINFO = "NODELIST|CPUS|MEMORY|GRES\n" + "".join(f"g{n}|8|64000|gpu:a100:2(S:0-1)\n" for n in (1, 2, 1))
DAY = "2030-01-01T"
SACCT = f"""JobID|JobName|User|Account|Submit|Eligible|Start|End|Timelimit|AllocTRES
1|a|b|ada|v|{DAY}00:00:00|{DAY}00:00:00|{DAY}00:01:00|{DAY}01:01:00|01:00:00|cpu=16,gres/gpu=4,mem=100G,node=2
1.batch|batch||v|{DAY}00:01:00|{DAY}00:01:00|{DAY}00:01:00|{DAY}01:01:00||cpu=8,node=1
2_0|c|bob|v|{DAY}00:00:00|{DAY}00:30:00|{DAY}02:00:00|{DAY}03:00:00|UNLIMITED|cpu=8,gres/gpu:a100=2,node=1
3|gone|bob|v|{DAY}00:00:00|Unknown|None|{DAY}00:10:00|Partition_Limit|
"""
SWF = """; Version: 2.2
; MaxProcs: 8
1 0 10 100 8 -1 -1 8 200 -1 1 1 1 -1 -1 -1 -1 -1
2 40 90 50 -1 -1 -1 4 -1 -1 1 2 1 -1 -1 -1 -1 -1
3 50 -1 -1 -1 -1 -1 4 60 -1 5 2 1 -1 -1 -1 -1 -1
"""


def simulate(folder, jobs, nodes=None, name="jobs.txt"):
    (folder / name).write_bytes(jobs if isinstance(jobs, bytes) else jobs.encode())
    (folder / "nodes.txt").write_text(nodes or "")
    flags = ["--jobs-file", name, *(["--nodes-file", "nodes.txt"] if nodes else [])]
    return subprocess.run([*ROTA, "simulate", "--json", *flags], cwd=folder, capture_output=True, text=True)


def waits(done):
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    return [
        {user: each["max"] for user, each in result[run]["users"].items()} for run in ("actual", "simulated")
    ]


@pytest.mark.parametrize(
    "text",
    [
        SACCT,
        SACCT.replace("\n", "|\r\n").encode("utf-8-sig"),
        SACCT + SACCT,
        "January\n" + SACCT.replace("|", ";"),
    ],
)
def test_sacct_gives_the_real_waits_beside_the_simulated(tmp_path, text):
    done = simulate(tmp_path, text, SINFO)
    assert waits(done) == [{"ada": 60, "bob": 5400}, {"ada": 0, "bob": 1800}]
    assert "leaving out 1 job" in done.stderr
    assert json.loads(done.stdout)["actual"]["utilisation"] == {"cpus": 0.5, "gpus": 0.5}


def test_an_swf_file_needs_no_nodes_and_may_be_compressed(tmp_path):
    done = simulate(tmp_path, gzip.compress(SWF.encode()), name="log.swf.gz")
    assert waits(done) == [{"user1": 10, "user2": 90}, {"user1": 0, "user2": 60}]


@pytest.mark.parametrize(
    ("jobs", "nodes", "cause"),
    [
        (SACCT, None, "give --nodes-file the output of sinfo"),
        ("JobID|State\n1|FAILED\n", SINFO, "lacks the field Submit"),
        ("JobID    JobName\n-------- -------\n", SINFO, "cuts values short"),
        (SACCT.replace(f"{DAY}02", "Tue 02"), SINFO, "SLURM_TIME_FORMAT"),
        (SACCT, SINFO.replace("g2", "g[2-3]"), "not one node"),
        (SWF.replace("; MaxProcs: 8\n", ""), None, "no MaxProcs"),
        (SWF + "4 60 0\n", None, "18 numbers"),
    ],
)
def test_a_log_that_cannot_be_read_says_why(tmp_path, jobs, nodes, cause):
    done = simulate(tmp_path, jobs, nodes)
    assert done.returncode == 2 and cause in done.stderr
