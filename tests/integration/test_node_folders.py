"""A node that lacks the submitter's folder or Python environment."""

import sys

import pytest

from rota.schemas.messages.reports import TaskStarted
from rota.schemas.spec.experiment import Workspace
from tests.support.docker import IMAGE
from tests.support.node import Node


@pytest.fixture(scope="module")
def node(broker, docker_engine, tmp_path_factory):
    with Node(broker.fresh(), tmp_path_factory.mktemp("node"), env=docker_engine.env) as running:
        yield running


def test_a_job_is_declined_where_its_folder_is_missing(node, tmp_path):
    (tmp_path / "file").touch()
    for folder, workdir, missing in (
        (tmp_path / "gone", None, tmp_path / "gone"),
        (tmp_path / "file", None, tmp_path / "file"),
        (tmp_path, "below", tmp_path / "below"),
        (tmp_path, "/no/dir", "/no/dir"),
    ):
        job = node.run("true", workspace=Workspace(folder=str(folder)), launch={"workdir": workdir})
        ended = job.ended()
        assert (ended.reason, ended.declined.cause) == ("declined", "no_folder")
        assert f"'{missing}'" in ended.message and "n1" in ended.message
        assert not job.output_dir.exists()


def test_an_absolute_workdir_needs_no_submitters_folder(node, tmp_path):
    job = node.run("pwd", workspace=Workspace(folder="/no/dir"), launch={"workdir": str(tmp_path)})
    assert job.log.decode() == f"{tmp_path}\n"


def test_a_container_runs_without_the_submitters_folder_only_when_told_to_and_says_so(node):
    options = {"workspace": Workspace(folder="/no/dir"), "shape": {"runtime": "image"}}
    assert node.run("true", launch={"image": IMAGE}, **options).outcome[0] == "declined"
    job = node.run("true", launch={"image": IMAGE}, without_folder=True, **options)
    assert job.outcome == ("exit", 0)
    (warning,) = job.ended().warnings
    assert "/no/dir" in warning and "--code ." in warning


@pytest.mark.parametrize("name", ["VIRTUAL_ENV", "CONDA_PREFIX"])
def test_a_missing_environment_is_named_before_the_output(node, name):
    job = node.run("echo ran", workspace=Workspace(process_env={name: "/no/env"}))
    (warning,) = job.started().reports(TaskStarted)[0].warnings
    assert all(word in warning for word in (name, "/no/env", "n1", "environment:"))
    assert job.log.decode() == f"[rota: {warning}]\nran\n"
    assert node.run("echo ran", workspace=Workspace(process_env={name: sys.prefix})).log == b"ran\n"


def test_a_virtual_environment_without_its_interpreter_counts_as_missing(node, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "python").symlink_to("/no/python")
    assert node.run("true", workspace=Workspace(process_env={"VIRTUAL_ENV": str(tmp_path)})).ended().warnings
