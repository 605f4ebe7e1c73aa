"""What a client records of git when it submits."""

import subprocess

import pytest

from rota.fs import git_state as module
from rota.fs.git_state import git_state
from rota.schemas.spec.git import GitState
from tests.support.files import write
from tests.support.git import commit_all, git


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(module, "STATUS_SECONDS", 60)


def test_a_folder_is_dirty_if_a_file_in_it_is_changed_or_new_and_not_ignored(tmp_path):
    write(tmp_path, {"app/train.py": "1", "other/notes": "1", ".gitignore": "*.log\n"})
    commit = commit_all(tmp_path)
    write(tmp_path, {"app/run.log": "", "other/notes": "2"})
    assert git_state(tmp_path / "app") == (commit, False)
    assert git_state(tmp_path) == (commit, True)
    write(tmp_path, {"app/new.py": ""})
    assert git_state(tmp_path / "app") == (commit, True)


def test_nothing_is_recorded_of_a_folder_that_no_commit_describes(tmp_path):
    write(tmp_path, {".gitignore": "build/\n", "build/deep/train.py": ""})
    assert git_state(tmp_path) is None
    git(tmp_path, "init")
    assert git_state(tmp_path) is None
    commit_all(tmp_path)
    assert git_state(tmp_path / "build") is git_state(tmp_path / "build/deep") is None


def test_only_the_commit_is_recorded_when_git_is_slow_to_read_the_tree(tmp_path, monkeypatch):
    commit, real = commit_all(write(tmp_path, {"train.py": ""})), module.run_git

    def slow(folder, *arguments, timeout_s):
        if "status" in arguments:
            raise subprocess.TimeoutExpired("git", timeout_s)
        return real(folder, *arguments)

    monkeypatch.setattr(module, "run_git", slow)
    assert git_state(tmp_path).tags() == {"git.commit": commit}
    assert GitState.of({"git.commit": commit}) == (commit, None)
