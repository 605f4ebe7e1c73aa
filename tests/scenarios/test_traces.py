"""`rota simulate` on files."""

import csv
import json
from pathlib import Path

import pytest

from benchmarks import packing, waits
from rota.cli.main import main
from rota.specfile.formats.traces import read_jobs

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the public traces are not in ../shared/data")

NODES = "name,cpus,memory,gpus,gpu_model\na,8,64G,2,A100\nb,4,8G,0,\n"
JOBS = (
    "name,submit,duration,cpus,gpus,gpu_model,ranks,user,needs\n"
    "pair,0,100,1,1,a100|h100,2,zoë,\n"
    "half,1.5,10,0.5,0.5,,,bob,\n"
    "after,2,,4,,,,bob,pair|half\n"
)
PLACED = [
    ["name", "rank", "start", "end", "node", "gpus"],
    ["pair", "0", "0", "100", "a", "0"],
    ["pair", "1", "0", "100", "a", "1"],
    ["half", "0", "100", "110", "a", "0"],
    ["after", "0", "110", "", "b", ""],
]


@pytest.fixture
def simulate(tmp_path, capfd, monkeypatch):
    def run(jobs, *flags, nodes=NODES):
        monkeypatch.chdir(tmp_path)
        Path("nodes.csv").write_bytes(nodes.encode())
        Path("jobs.csv").write_bytes(jobs if isinstance(jobs, bytes) else jobs.encode())
        files = ["--nodes-file", "nodes.csv", "--jobs-file", "jobs.csv", "--placements", "out.csv"]
        monkeypatch.setattr("sys.argv", ["rota", "simulate", *files, "--json", *flags])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capfd.readouterr()
        if exit.value.code:
            return exit.value.code, err
        return json.loads(out)["simulated"], list(csv.reader(Path("out.csv").read_text().splitlines()))

    return run


def test_placements_and_waits(simulate):
    summary, placed = simulate(JOBS)
    assert placed == PLACED
    assert (summary["users"]["bob"]["max"], summary["users"]["zoë"]["max"]) == (98.5, 0)


def test_without_a_queue_a_job_is_dropped_with_all_that_needs_it(simulate):
    summary, placed = simulate(JOBS, "--no-queue")
    assert (placed, summary["never_started"]) == (PLACED[:3], 2)


def test_resources_freed_at_an_instant_serve_that_instants_arrivals(simulate):
    jobs = "name,submit,duration,gpus\nlate,10,0,2\nearly,0,10,2\nlater,10,5,2\n"
    assert [row[0] for row in simulate(jobs, "--no-queue")[1][1:]] == ["early", "late", "later"]


def test_priority_time_limits_and_added_nodes(simulate):
    jobs = "name,submit,duration,gpus,priority,time_limit\nlow,0,5,2,,\n=high,0,500,2,3,1m\n"
    assert [row[:4] for row in simulate(jobs)[1][1:]] == [
        ["'=high", "0", "0", "60"],
        ["low", "0", "60", "65"],
    ]
    assert simulate(jobs, "--add-nodes", "1x2")[0]["waits"]["max"] == 0


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + JOBS.replace("\n", "\r\n"),
        JOBS.replace(",", ";").replace(".5", ",5"),
        JOBS.replace(",", ";").replace("1.5", "1,500").replace(".5", ",5"),
        "sep=;\n" + JOBS.replace(",", ";"),
        JOBS.replace(",", "\t"),
        "Last week\n\n" + JOBS.replace("\n", ",,\n,,,\n\n"),
        JOBS.replace("name,submit", " Name , SUBMIT").replace("gpu_model", '"GPU Model"'),
    ],
)
def test_files_as_spreadsheets_save_them(simulate, saved):
    assert simulate(saved)[1] == PLACED


@pytest.mark.parametrize(
    ("jobs", "words"),
    [
        (JOBS.replace("1.5", "soon"), "row 3, column submit: 'soon'"),
        (JOBS.replace("100", "-1"), "row 2, column duration"),
        (JOBS.replace(",100,", ',"1,000",'), "could be thousands or a fraction"),
        (JOBS.replace("0.5,0.5", "0.5,1.5"), "row 3, column gpus"),
        (
            JOBS.replace("pair|half", "piar"),
            "row 4, column needs: there is no job 'piar'; did you mean `pair`?",
        ),
        (JOBS.replace("pair|half", "after"), "through a cycle"),
        (JOBS.replace("half,", "pair,"), "row 3, column name"),
        (JOBS.replace("gpus", "gpu"), "did you mean `gpus`?"),
        ("name,submit\nx,0\n", "the column `duration` is missing"),
        ("name,submit,duration,memory\nx,0,1,512\n", "row 2, column memory: '512' has no unit"),
        (JOBS + "Total,3.5,110\n", "adds up the others"),
        ("", "it has no header"),
        (JOBS.partition("\n")[2], "it has no header, and starts with the values 'pair', '0', '100'"),
        (
            "Last week\nJobID;Start;Elapsed\n7;0;5\n",
            "its header has 'JobID', 'Start', 'Elapsed', and needs name, submit, duration",
        ),
        (
            "name,start,gpus\nx,0,1\n",
            "`submit`, `duration` are missing; its header has 'name', 'start', 'gpus'",
        ),
        ("name,submit,duration,num_gpus\nx,0,1,1\n", "did you mean `gpus`?"),
        ("name,submit,duration,gups\nx,0,1,1\n", "did you mean `gpus`?"),
        ("name,submit,duration,mem\nx,0,1,1G\n", "did you mean `memory`?"),
        (JOBS.encode("utf-16"), "save it again as CSV UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(simulate, jobs, words):
    status, message = simulate(jobs)
    assert status == 2
    assert words in message
    assert "jobs.csv" in message


@pytest.mark.parametrize("extra", ["notes", "Notes,notes", "state", "tasks", "nodes", "cpu_model", "x-gpu"])
def test_a_column_that_only_resembles_a_known_one_is_named_and_ignored(tmp_path, extra):
    (tmp_path / "jobs.csv").write_text(f"name,submit,duration,cpus,{extra}\nx,0,5,1,first try\n")
    (job,), ignored = read_jobs(tmp_path / "jobs.csv")
    assert (job.duration, job.needs, ignored) == (5, (), [extra.split(",")[-1].replace("-", "_")])


@needs_data
def test_packing_beats_the_published_best():
    machines = packing.read_machines(DATA / "openb")
    sequence = packing.arrivals(machines, packing.read_pods(DATA / "openb", "default"), seed=42)
    assert (
        packing.score(machines, sequence, packing.rota(machines, sequence)) > packing.PUBLISHED["default"][1]
    )


@needs_data
def test_waits_are_a_fraction_of_first_come_first_served():
    jobs = waits.read_jobs(DATA / "philly" / "trace_job_Philly_SLO.csv")[:14_000]
    mean, worst = waits.figures(jobs, waits.rota(jobs, 150))
    in_order = waits.figures(jobs, waits.first_come_first_served(jobs, 150))
    assert mean < in_order[0] / 2
    assert worst < in_order[1] * 1.25


def test_the_packing_checker_refuses_an_overcommitted_gpu():
    machines, pod = {"a": packing.Machine(8000, 1000, 1, "T4")}, packing.Pod(1, 1, 1, 600, ())
    with pytest.raises(ValueError, match="pod 1 does not fit"):
        packing.score(machines, [pod, pod], {0: ("a", [0]), 1: ("a", [0])})
