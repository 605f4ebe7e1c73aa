"""`environment` and `setup` on a real cluster, with real uv and no network."""

import os

import pytest

from rota.sdk.errors import Refused
from tests.support.docs import run_page
from tests.support.environments import BUILDING, LOCAL, is_running, nap, run, submit, version_of
from tests.support.files import write
from tests.support.waiting import until
from tests.support.wheels import lock, project, wheel
from tests.support.work import by_name, gate, output, printed, reach, states

PYPROJECT = """[project]
name = "app"
version = "1"
requires-python = ">=3.8"
dependencies = ["alpha"]
[tool.uv]
no-index = true
find-links = ["wheels"]
"""


def test_an_environment_is_built_once_for_each_content(cluster, tmp_path):
    def grid(folder):
        job = {"command": version_of("alpha"), "count": 6}
        ended = submit(cluster.client, folder, job, environment="requirements.txt").wait(90)
        logs = [output(cluster.client, job.id) for job in ended.jobs]
        assert ended.state == "succeeded", logs
        return sum(BUILDING in log for log in logs), {log.split()[-1] for log in logs}

    for folder in (tmp_path / "one", tmp_path / "two"):
        wheel(folder / "wheels", "alpha", "1.0")
        wheel(folder / "wheels", "alpha", "2.0")
        files = {
            "requirements.txt": f"{LOCAL}-r more/pins.txt\n",
            "more/pins.txt": f"alpha==1.0 # {tmp_path}",
        }
        write(folder, files)
    assert grid(tmp_path / "one") == (1, {"1.0"})
    assert grid(tmp_path / "two") == (0, {"1.0"})
    write(tmp_path / "two", {"more/pins.txt": "alpha==2.0"})
    assert grid(tmp_path / "two") == (1, {"2.0"})


def test_files_that_git_ignores_travel_and_the_submitters_environment_is_not_missed(cluster, tmp_path):
    wheel(tmp_path / "wheels", "alpha")
    write(tmp_path, {".gitignore": "*.txt\nwheels\n"})
    (tmp_path / "requirements.txt").write_text(f"{LOCAL}alpha\n", encoding="utf-16", newline="\r\n")
    arguments = ("run", "--code", ".", "--environment", "requirements.txt", "--", version_of("alpha"))
    log = cluster.rota(*arguments, cwd=tmp_path, env={"VIRTUAL_ENV": "/no/venv"}).stdout
    assert "+ alpha==1.0" in log and log.endswith("\n1.0\n") and "/no/venv" not in log


@pytest.mark.parametrize("file", ["pyproject.toml", "uv.lock"])
def test_a_project_is_built_from_its_lock(cluster, tmp_path, file):
    wheel(tmp_path / "wheels", "alpha", "1.0")
    lock(write(tmp_path, {"pyproject.toml": PYPROJECT}))
    wheel(tmp_path / "wheels", "alpha", "2.0")
    _, log = run(cluster.client, tmp_path, {"command": version_of("alpha"), "environment": file})
    assert log.endswith("\n1.0\n")


def test_a_python_that_the_node_lacks_fails_the_job(cluster, tmp_path):
    wheel(tmp_path / "wheels", "alpha")
    write(tmp_path, {"pyproject.toml": PYPROJECT.replace(">=3.8", ">=3.99")})
    job = {"command": "true", "environment": "pyproject.toml", "env": {"UV_PYTHON_DOWNLOADS": "never"}}
    assert "3.99" in run(cluster.client, tmp_path, job, "failed")[0].message


@pytest.mark.parametrize("file", ["pyproject.toml", "requirements/dev.txt"])
def test_a_local_project_is_installed_as_it_was_submitted(cluster, tmp_path, file):
    write(project(tmp_path, "mine", "submitted"), {"requirements/dev.txt": "-e .\n"})
    job = {"command": f"{gate(tmp_path / 'go')}; {version_of('mine')}", "env": {"UV_OFFLINE": "1"}}
    submission = submit(cluster.client, tmp_path, job, environment=file)
    write(project(tmp_path, "mine", "edited"), {"go": ""})
    assert submission.wait(90).state == "succeeded", submission.logs("a")
    assert submission.logs("a").endswith(b"\nsubmitted\n")


def test_a_failed_build_is_not_repeated_until_a_retry(cluster, tmp_path):
    client, wheels = cluster.client, write(tmp_path / "wheels", {})
    write(tmp_path, {"requirements.txt": "alpha\n"})
    job = {"command": version_of("alpha"), "count": 20, "max_parallel": 4, "retries": 1, "retry_delay": 0}
    job["env"] = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
    submission = submit(client, tmp_path, job, environment="requirements.txt")
    jobs = submission.wait(90).jobs
    assert all(job.state == "failed" and "alpha was not found" in job.message for job in jobs)
    logs = [output(client, job.id, attempt=number) for job in jobs for number in (1, 2)]
    assert sum(BUILDING in log for log in logs) == 2  # once for each round of `retries`
    assert all("No solution found" in log for log in logs)
    assert BUILDING in run(client, tmp_path, job | {"count": 1}, "failed", environment="requirements.txt")[1]

    wheel(wheels, "alpha")
    client.retry(submission.id)
    assert submission.wait(90).state == "succeeded"


def test_a_retry_tries_again_also_for_a_job_with_fewer_attempts(cluster, tmp_path):
    jobs = {"a": {"retries": 2, "retry_delay": 0}, "b": {}}
    document = {"setup": "test -e ok", "defaults": {"command": "true"}, "jobs": jobs}
    submission = cluster.client.submit(document, folder=tmp_path)
    assert states(by_name(submission.wait(90))) == {"a": "failed", "b": "failed"}
    (tmp_path / "ok").touch()
    cluster.client.retry(f"{submission}/b")
    assert states(by_name(submission.wait(90))) == {"a": "failed", "b": "succeeded"}


def test_setup_runs_once_in_the_environment_and_leaves_no_process(cluster, tmp_path):
    wheel(tmp_path / "wheels", "alpha")
    write(tmp_path, {"requirements.txt": f"{LOCAL}alpha\n"})
    sleep = nap()
    setup = f"(setsid {sleep} &); mkdir made; {version_of('alpha')} >> made/log; echo $GREETING ${{n-}} >> made/log"
    document = {
        "code": ".",
        "environment": "requirements.txt",
        "setup": setup,
        "defaults": {"command": "cat log", "workdir": "made", "env": {"GREETING": "hello"}},
        "jobs": {"a": {"grid": {"n": "1..4"}}, "b": {"needs": "a"}},
    }
    for _ in range(2):
        jobs = cluster.client.submit(document, folder=tmp_path).wait(90).jobs
        logs = [output(cluster.client, job.id) for job in jobs]
        assert all(log.endswith("1.0\nhello\n") and log.count("hello") == 1 for log in logs), logs
        assert sum("[rota: running `setup`" in log for log in logs) == 1
    assert not is_running(sleep)


def test_staging_is_shown_apart_and_is_not_under_the_time_limit(cluster, tmp_path):
    arguments = ("run", "--setup", "sleep 3", "--time-limit", "2s", "--json", "--", "true")
    job = cluster.json(*arguments, cwd=tmp_path, env={"CONDA_PREFIX": "/no/conda"})
    (attempt,) = job["attempts"]
    assert (
        job["state"] == "succeeded" and attempt["staging"] > job["resources"]["time_limit"] > job["elapsed"]
    )
    shown = cluster.rota("show", job["id"]).stdout
    assert "STAGING" in shown and attempt["warnings"][0] in shown and "/no/conda" in shown
    assert "/no/conda" in cluster.rota("show", "last").stdout


def test_cancelling_the_job_that_builds_hands_the_build_to_the_next(cluster, tmp_path):
    client, sleep, first = cluster.client, nap(), tmp_path / "first"
    folder = project(tmp_path / "code", "mine", while_building=f"! mkdir {first} || setsid -w {sleep}")
    job = {"command": version_of("mine"), "environment": "pyproject.toml", "env": {"UV_OFFLINE": "1"}}
    builder = submit(client, folder, job)
    until(lambda: is_running(sleep))
    waiting_run = submit(client, folder, job)
    printed(client, f"{waiting_run}/a", "waiting for")
    builder.cancel()
    reach(client, f"{builder}/a", "cancelled")
    assert not is_running(sleep)
    assert waiting_run.wait(90).state == "succeeded", waiting_run.logs("a")


def test_the_submitters_paths_lead_to_the_shipped_copy(cluster, tmp_path):
    code = tmp_path / "code"
    files = {
        "src/module.py": "WORD = 'submitted'",
        "lib/editable.py": "WORD = 'submitted'",
        "bin/tool": "#!/bin/sh\necho submitted",
        "sub/main.py": "import os, module, editable, local\n"
        "print(module.WORD, editable.WORD, local.WORD, open('word').read(), 'submitted'); os.system('tool')",
        "sub/word": "submitted",
    }
    others = {
        ".gitignore": "ignored\n.venv\n",
        "ignored/local.py": "WORD = 'local'",
        ".venv/lib/python3/site-packages/mine.pth": f"{code}/lib\n",
        ".venv/bin/python": "",
    }
    (write(code, files | others) / "bin" / "tool").chmod(0o755)
    (link := tmp_path / "link").symlink_to(code)
    env = {"PYTHONPATH": f"{link}/src:{code}/ignored", "PATH": f"{code}/bin:{os.environ['PATH']}"}
    flags = ("--code", ".", "--workdir", code / "sub", "--setup", gate(tmp_path / "go"), "--detach")
    command = ("python3", code / "sub" / "main.py")
    done = cluster.rota("run", *flags, "--", *command, cwd=link, env=env | {"VIRTUAL_ENV": f"{code}/.venv"})
    write(code, {name: text.replace("submitted", "edited") for name, text in files.items()})
    (tmp_path / "go").touch()
    cluster.client.wait(done.stdout.strip(), 90)
    log = output(cluster.client, f"{done.stdout.strip()}/main")
    assert log.endswith("\nsubmitted submitted local submitted submitted\nsubmitted\n"), log


def test_the_gateway_refuses_an_environment_whose_files_were_not_sent(cluster):
    document = {"environment": "requirements.txt", "jobs": {"a": {"command": "true"}}}
    with pytest.raises(Refused, match="can ship its files"):
        cluster.client.http.call("POST", "/v1/experiments", dict, document)
    document["submission"] = {"environments": {"requirements.txt": {"blob": "0" * 64, "file": "r.txt"}}}
    with pytest.raises(Refused, match="not on the gateway"):
        cluster.client.http.call("POST", "/v1/experiments", dict, document)


def test_the_manual(cluster, tmp_path):
    wheel(tmp_path, "humanize")
    printed = run_page(cluster, "environments.md", {"UV_FIND_LINKS": str(tmp_path), "UV_OFFLINE": "1"})
    assert "/venv/lib/" in printed and "1000\n" in printed
