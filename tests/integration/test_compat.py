"""The files, routes, gauges and sockets of the four systems that Rota replaces, on a live cluster."""

import csv
import json
import shutil
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from rota.projections.compat.jqueuer import LABELS
from rota.sdk.client import Client
from tests.support import nvml
from tests.support.cluster import Cluster
from tests.support.prometheus import Prometheus
from tests.support.telemetry import scrape
from tests.support.waiting import until

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(
    not DATA.exists(), reason="the public example files are not beside the checkout"
)

MICADO = {
    "added": "count(jqueuer_job_added{X})",
    "accomplished": "count(jqueuer_job_accomplished{X} == 1) or vector(0)",
    "failed": "count(jqueuer_job_failed{X}) or vector(0)",
    "left": "jqueuer_experiment_deadline{X}-time()",
    "duration": "AVG(jqueuer_job_accomplished_duration{X}) or jqueuer_single_task_duration{X}",
    "deleted": "count(jqueuer_is_exp_deleted{X}) or vector(0)",
    "idle": "jqueuer_idle_nodes{X}",
}


@pytest.fixture(scope="module")
def cluster(broker, docker_engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compat")
    cards = nvml.Cards(folder / "cards", ["NVIDIA A100"] * 4)
    env = docker_engine.env | cards.environment(nvml.build_library(folder))
    flags = ("--compat", "jqueuer", "--compat", "polyaxon", "--cpus", "16", "--sample-seconds", "0.5")
    with Cluster(folder, *flags, "--address", "127.0.0.1", broker=broker, env=env) as started:
        started.cards = cards
        yield started


@pytest.fixture
def start_solver(docker_engine, tmp_path):
    """Starts a container named `solver`, which sees the test's folder as /work."""
    started = []
    yield lambda: started.append(docker_engine.up("solver", binds=[f"{tmp_path}:/work"]))
    for container in started:
        docker_engine.client.remove_container(container, force=True)


def post(cluster, route, body, **options):
    content = body if isinstance(body, str) else json.dumps(body)
    return httpx.post(
        f"{cluster.url}/experiment/{route}", content=content, **{"auth": ("rota", cluster.token)} | options
    )


def socket(cluster, path, token=None, header=False):
    url, token = cluster.url.replace("http", "ws") + path, token or cluster.token
    if header:
        return connect(url, max_queue=None, additional_headers={"Authorization": f"Token {token}"})
    return connect(f"{url}?token={token}", max_queue=None)


def waiting_for(file):
    return f"until [ -e {file} ]; do sleep 0.1; done"


def test_micados_queries_before_during_and_after_a_run_with_a_failure_and_a_scale_down(
    cluster, start_solver, tmp_path
):
    cluster.add_agent(
        "spare", "--cpus", "1", "--address", "127.0.0.2", env={"DOCKER_HOST": f"unix://{tmp_path}/none"}
    )
    jobs = [
        {"id": "bad", "tasks": [{"id": "t", "data": ["exit 3"]}]},
        {"id": "quick", "tasks": {"id": "t", "count": 2, "data": ["sleep 0.2"]}},
        {"id": "slow", "tasks": [{"id": "t", "data": [waiting_for("/work/go")]}]},
    ]
    file = {"container_name": "solver", "experiment_deadline": "10#m", "single_task_duration": 7}
    submitted_at = time.time()
    id = post(cluster, "add", repr(file | {"command": ["sh", "-c"], "jobs": jobs})).text.split()[0]
    metrics_url = cluster.json("status")["metrics_url"]

    with Prometheus(tmp_path, urlsplit(metrics_url).port) as prometheus:

        def answers(once):
            prometheus.until(once.replace("{X}", f"{{experiment_id='{id}'}}"))
            found = {
                key: prometheus.values(each.replace("X", f"experiment_id='{id}'"))
                for key, each in MICADO.items()
            }
            assert submitted_at + 600 - time.time() <= found.pop("left")[0] <= 600
            return found

        nothing = {
            "added": [3],
            "accomplished": [0],
            "failed": [0],
            "duration": [7],
            "deleted": [0],
            "idle": [],
        }
        assert answers("jqueuer_job_added{X}") == nothing

        start_solver()
        during = answers("jqueuer_job_running{job_id='slow'} == 1")
        assert 0.4 <= during["duration"][0] == pytest.approx(cluster.json("show", f"{id}/quick")["elapsed"])
        assert during == nothing | {"accomplished": [1], "duration": during["duration"]}

        assert post(cluster, "inform", {"event_type": "nodes_required", "num_nodes": 1}).status_code == 200
        assert answers("jqueuer_idle_nodes{node_id='127.0.0.2'}") == during | {"idle": [1]}

        (tmp_path / "go").touch()
        cluster.rota("wait", id, status=1)
        assert [len(job["attempts"]) for job in cluster.json("show", id)["jobs"]] == [4, 1, 1]
        assert post(cluster, "del", {"container": "solver"}).text.split()[0] == id
        after = answers("jqueuer_is_exp_deleted{X}")
        assert after == {
            **after,
            "added": [3],
            "accomplished": [2],
            "failed": [1],
            "deleted": [1],
            "idle": [1],
        }

    def gauges():
        return sorted(
            (name, sorted(has.items()), value)
            for name, has, value in scrape(metrics_url)
            if "jqueuer" in name
        )

    before = gauges()
    assert {name for name, _, _ in before} == {f"jqueuer_{gauge}" for gauge in LABELS}
    assert len(LABELS) == 26
    assert {dict(has)["task_id"] for name, has, _ in before if name == "jqueuer_task_accomplished"} == {
        "t",
        "t_0",
        "t_1",
    }

    cluster.kill("processor")

    def restored():
        try:
            return gauges() == before
        except OSError:
            return False

    until(restored)
    post(cluster, "inform", {"event_type": "nodes_required", "num_nodes": 5})
    until(lambda: all(name != "jqueuer_idle_nodes" for name, _, _ in gauges()))
    cluster.rota("drain", "spare")


def test_jqueuers_routes_need_a_token_and_a_valid_body(cluster):
    member = cluster.client.create_token("mia").token
    keep = {"event_type": "nodes_required", "num_nodes": 1}
    assert post(cluster, "add", "{}", auth=None).status_code == 401
    assert post(cluster, "add", "{}", auth=("rota", "wrong")).status_code == 401
    assert post(cluster, "inform", keep, auth=(member, "")).status_code == 403
    assert post(cluster, "del", {"container": "none"}).status_code == 404
    bearer = {"auth": None, "headers": {"Authorization": f"Bearer {cluster.token}"}}
    for route, body in [("add", "{'a': print(1)}"), ("del", "[]"), ("inform", keep | {"num_nodes": -1})]:
        assert post(cluster, route, body, **bearer).status_code == 422


@needs_data
def test_both_jqueuer_dialects_run(cluster, start_solver):
    start_solver()
    cluster.rota("submit", DATA / "jqueuer" / "list-form.json", "--wait")
    assert cluster.rota("logs", "last/a").stdout == "first of a\nsecond of a\n"
    assert cluster.rota("logs", "last/b").stdout == "inherited\n"
    cluster.rota("submit", DATA / "jqueuer" / "older-dialect.json", "--wait")
    assert cluster.rota("logs", "last/cell.3").stdout == "x y\nx y\n"


@needs_data
def test_every_mlcomp_example_runs_or_names_the_flag_that_makes_it_run(cluster, tmp_path):
    (tmp_path / "main.py").write_text("import click\n@click.command()\ndef work(): print('worked')\n")
    submissions, path = {}, f"{Path(sys.executable).parent}:{cluster.env['PATH']}"
    for original in sorted((DATA / "mlcomp").glob("*.yml")):
        file = Path(shutil.copy(original, tmp_path))
        done = cluster.rota("submit", file, status=None, env={"PATH": path})
        if done.returncode:
            kinds = [
                word.removesuffix("=COMMAND")
                for word in done.stderr.rstrip(".\n").split()
                if "=COMMAND" in word
            ]
            assert (done.returncode, bool(kinds)) == (2, True), done.stderr
            done = cluster.rota("submit", file, *(f"--executor={kind}=echo $RANK" for kind in kinds))
        submissions[file.stem.removeprefix("examples__")] = int(done.stdout)
    states = {name: cluster.client.wait(id, timeout=120).state for name, id in submissions.items()}
    assert {name for name, state in states.items() if state != "succeeded"} == {"bash__config_error"}
    assert cluster.rota("logs", f"{submissions['click__config']}/click").stdout == "worked\n"
    assert cluster.rota("logs", f"{submissions['bash__config_grid']}/bash.10").stdout == "10\n"
    assert (
        cluster.rota("logs", f"{submissions['digit-recognizer__train-distr']}/train", "--rank", 1).stdout
        == "1\n"
    )


def test_an_mlcomp_dag_ships_what_is_not_ignored_and_shares_its_data_folder(cluster, tmp_path):
    (tmp_path / ".ignore").write_text("*.bin\n")
    (tmp_path / "big.bin").write_text("left behind")
    dag = "info: {{project: digits}}\nexecutors:\n  a: {{type: bash, command: '{}'}}\n"
    (tmp_path / "dag.yml").write_text(dag.format("test ! -e big.bin && echo kept > data/made"))
    cluster.rota("submit", tmp_path / "dag.yml", "--wait")
    (tmp_path / "dag.yml").write_text(dag.format("test -d models && cat data/made"))
    cluster.rota("submit", tmp_path / "dag.yml", "--wait")
    assert cluster.rota("logs", "last/a").stdout == "kept\n"


def test_polyaxons_sockets_and_aetross_table_carry_real_readings(cluster, tmp_path):
    for index in range(4):
        cluster.cards.set(index, temperature=61)
    command = f"echo before $$; {waiting_for(tmp_path / 'go')}; echo after"
    job = {"command": command, "gpus": 1, "cpus": 2, "memory": "1G"}
    owner = Client(cluster.url, cluster.client.create_token("pia").token)
    id = owner.submit({"project": "vision", "jobs": {"train": job}}).id
    owner.close()
    path = f"/v1/pia/vision/experiments/{id}"
    pid = until(lambda: b"".join(cluster.client.logs(f"{id}/train")).split())[1].decode()
    [gpu] = cluster.client.job(f"{id}/train").attempts[0].ranks[0].gpus
    cluster.cards.set(gpu, utilization="80 10", memory=f"{10 * nvml.GIB} {40 * nvml.GIB}")
    cluster.cards.set(gpu, processes=f"{pid} {10 * nvml.GIB} 80")

    with (
        socket(cluster, f"{path}/jobs/train/logs", header=True) as logs,
        socket(cluster, f"/ws{path}/jobs/1/resources") as one,
        socket(cluster, f"{path}/resources") as many,
    ):
        first = json.loads(logs.recv())
        assert first["log_lines"] == [f"before {pid}"]
        reading = next(each for each in map(json.loads, one) if each["gpu_resources"][0]["processes"])
        assert (reading["job_uuid"], reading["job_name"]) == (first["job_uuid"], "train")
        assert (reading["n_cpus"], reading["memory_limit"]) == (2, 1 << 30)
        assert 0 < reading["memory_used"] < 100 << 20
        [card] = reading["gpu_resources"]
        assert (card["utilization_gpu"], card["memory_free"], card["temperature_gpu"]) == (
            80,
            30 * nvml.GIB,
            61,
        )
        assert [each["experiment_uuid"] for each in json.loads(many.recv())] == [first["experiment_uuid"]]
        one.recv()
        (tmp_path / "go").touch()
        assert [json.loads(message)["log_lines"] for message in logs] == [["after"]]
        assert all(map(json.loads, [*one, *many])), "both close when the job ends"
    cluster.cards.set(gpu, utilization="0 0", memory=f"0 {40 * nvml.GIB}", processes="")

    until(lambda: any(event.type == "rota.job.viewed.v1" for event in cluster.client.events(id)))
    before = len(list(cluster.client.resources(f"{id}/train")))  # the last sample may still be on its way
    table = cluster.rota("resources", f"{id}/train", "--format", "aetros").stdout.splitlines()
    assert table[0] == f'"second", "cpu", "memory", "memory_gpu{gpu}"'
    rows = list(csv.reader(table[1:], skipinitialspace=True))
    assert 0 < before <= len(rows) <= len(list(cluster.client.resources(f"{id}/train")))
    assert any(row[3] == "25.00" and 0 < float(row[2]) < 10 for row in rows)

    outsider = cluster.client.create_token("olga", "viewer", ["other"]).token
    for kind in ("logs", "resources"):
        with socket(cluster, f"{path}/{kind}", outsider) as refused:
            assert [json.loads(message)["status"] for message in refused] == ["error"]
    with pytest.raises(InvalidStatus, match="401"):
        socket(cluster, f"{path}/logs", "wrong")
