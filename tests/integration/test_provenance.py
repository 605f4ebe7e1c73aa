"""What a real client and a real node record for `rota provenance`, and `rota topics` on a working cluster."""

import pytest

from tests.support.cluster import Cluster
from tests.support.docker import IMAGE
from tests.support.docs import run_page
from tests.support.environments import LOCAL
from tests.support.files import write
from tests.support.git import commit_all, git
from tests.support.nvml import Cards, build_library
from tests.support.waiting import until
from tests.support.wheels import wheel


@pytest.fixture(scope="module")
def real(broker, docker_engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("provenance")
    cards = Cards(folder / "cards", ["Tesla T4"])
    cards.set(None, driver="550.54.15")
    env = cards.environment(build_library(folder)) | docker_engine.env
    with Cluster(folder, "--cpus", "8", "--sample-seconds", "0.2", broker=broker, env=env) as cluster:
        yield cluster


def test_a_member_sees_the_commit_image_environment_and_driver_and_the_lines_that_changed(
    real, docker_engine, tmp_path
):
    member = {"env": {"ROTA_TOKEN": real.client.create_token("ann", "member").token}, "cwd": tmp_path}
    spec = f"""code: .
jobs:
  boxed: {{command: "true", image: "{IMAGE}"}}
  fit: {{command: python fit.py, gpus: 1, environment: requirements.txt, needs: boxed}}
"""
    write(
        tmp_path, {"fit.yaml": spec, "fit.py": "if True:\n\tlr = 1\n", "requirements.txt": f"{LOCAL}alpha\n"}
    )
    wheel(tmp_path / "wheels", "alpha", "1.0")
    commit = commit_all(tmp_path)
    git(tmp_path, "remote", "add", "origin", "https://ann:hunter2@example.invalid/fit.git")
    real.rota("submit", "fit.yaml", "--wait", **member)
    first = next(real.client.experiments()).id
    shown = real.rota("provenance", f"{first}/fit", **member).stdout
    image_id = docker_engine.client.inspect_image(IMAGE)["Id"]
    wanted = ("by ann", f"{commit} (clean)", "Tesla T4", "driver 550.54.15", f"Input {first}/boxed", image_id)
    assert [text for text in wanted if text not in shown] == [], shown
    assert "unknown" not in shown and "hunter2" not in shown

    write(tmp_path, {"fit.py": "if True:\n\tlr = 2 # \x1b[2J\n"})
    wheel(tmp_path / "wheels", "alpha", "2.0")
    real.rota("submit", "fit.yaml", "--wait", **member)
    changed = {each["path"] for each in real.json("diff", first, "last", **member)["changes"]}
    assert changed == {"code.hash", "code.git_dirty", "jobs.fit.ran_on.environment"}
    assert "-\tlr = 1\n+\tlr = 2 # \\x1b[2J\n" in real.rota("diff", first, "last", **member).stdout

    real.rota("run", "--", "true", **member)
    assert f"{commit} (dirty at submission)" in real.rota("provenance", "last", **member).stdout
    real.client.wait(real.client.rerun(first).id, 60)
    assert real.json("provenance", "last")["rerun_of"] == first
    assert [each.path for each in real.client.diff(first, "last").changes] == ["user"]


def test_a_running_containers_image_is_recorded_too(real, docker_engine):
    container = docker_engine.up("provenance-workbench")
    try:
        job = real.client.submit({"jobs": {"main": {"command": "true", "container": "provenance-workbench"}}})
        assert job.wait(90).state == "succeeded"
    finally:
        docker_engine.client.remove_container(container, force=True)
    [rank] = real.client.provenance(job.id).jobs[0].attempts[-1].ranks
    assert rank.image_id == docker_engine.client.inspect_image(IMAGE)["Id"]


def test_the_page_runs(real):
    printed = run_page(real, "provenance.md")
    assert [
        text for text in ('+print("done")', "jobs.fit.retries", "['params.lr']") if text not in printed
    ] == []


def test_every_reader_catches_up_and_orders_are_shown_without_their_secrets(real):
    real.rota("run", "--env", "PASSWORD=hunter2", "--", "echo", "hello")

    def behind():
        return [reader.behind for topic in real.client.topics() for reader in topic.readers]

    until(lambda: behind() == [0] * 9, message=lambda: real.rota("topics").stdout)
    assert "for ever" in real.rota("topics").stdout
    orders = real.rota("topics", "tail", "orders", "--key", "node", "--since", "1h").stdout
    assert "decrypted" in orders and '"PASSWORD":"[hidden]"' in orders and "hunter2" not in orders
    reports = real.rota("topics", "tail", "reports", "-n", "100").stdout
    assert "signed by node" in reports and "signed by the leader" in reports and "UNVERIFIED" not in reports
