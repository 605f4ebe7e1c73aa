"""One experiment in all three runtimes, on two agents that are both killed under it."""

import json

from tests.support.docker import IMAGE
from tests.support.node import wait_for
from tests.support.waiting import until

WORK = """
echo "before $ROTA_JOB"
dd if=/dev/zero of=/dev/null bs=40M count=100000000 &
{wait}
kill $!
seq 20000
cat data.txt > "$ROTA_OUTPUT_DIR/result.txt"
exit $1
"""


def test_a_mixed_experiment_survives_the_killing_of_both_agents(
    start_cluster, docker_engine, tmp_path, request
):
    tmp_path.chmod(0o777)
    mount = f"{tmp_path}:{tmp_path}"
    service = docker_engine.up("service", binds=[mount])
    request.addfinalizer(lambda: docker_engine.client.remove_container(service, force=True))
    cluster = start_cluster("--no-agent")

    def join(name):
        flags = ("--cpus", 4, "--allow-mount", tmp_path, "--sample-seconds", 0.3)
        return cluster.add_agent(name, *flags, env=docker_engine.env)

    agents = [join("left"), join("right")]
    (cluster.work / "work.sh").write_text(WORK.format(wait=wait_for(tmp_path / "go")))
    (cluster.work / "data.txt").write_text("shipped\n")
    jobs = {
        "process": {"command": "sh work.sh 0", "node": "left"},
        "image": {"command": "sh work.sh 7", "node": "right", "image": IMAGE, "mounts": [mount]},
        "exec": {"command": "sh work.sh 9", "node": "left", "container": "service"},
    }
    (cluster.work / "mixed.json").write_text(json.dumps({"name": "mixed", "code": ".", "jobs": jobs}))
    experiment = cluster.json("submit", "mixed.json")["id"]

    def get(name, path):
        return cluster.client.http.call("GET", f"/v1/experiments/{experiment}/jobs/{name}{path}", object)

    def reads_true(name):
        points = get(name, "/resources")
        return any(
            point["cpu_cores"] and 40 << 20 <= (point["memory_bytes"] or 0) < 60 << 20 for point in points
        )

    until(
        lambda: all(map(reads_true, jobs)),
        interval=0.3,
        message=lambda: str([get(name, "") for name in jobs]),
    )
    for agent in agents:
        agent.kill()
        agent.wait()
    (tmp_path / "go").touch()
    join("left"), join("right")

    shown = cluster.json("wait", experiment, status=1)
    ends = {job["name"]: (job["exit_code"], len(job["attempts"])) for job in shown["jobs"]}
    assert ends == {"process": (0, 1), "image": (7, 1), "exec": (9, 1)}
    cluster.rota("get", experiment, tmp_path / "got")
    numbers = "".join(f"{number}\n" for number in range(1, 20001))
    for name in jobs:
        assert cluster.rota("logs", f"{experiment}/{name}").stdout == f"before {name}\n{numbers}"
        assert (tmp_path / "got" / name / "result.txt").read_text() == "shipped\n"
