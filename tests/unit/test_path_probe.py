"""Checking a job's folder costs a grid little, and survives a dead mount."""

import os
import threading
from types import SimpleNamespace

from rota.agents.hooks import probe
from rota.agents.hooks.probe import PathProbe


def site(experiment):
    return SimpleNamespace(experiment=str(experiment))


def test_only_found_paths_are_remembered_and_only_so_many(tmp_path, monkeypatch):
    monkeypatch.setattr(probe, "MAX_REMEMBERED", 2)
    paths, here = PathProbe(), str(tmp_path)
    assert paths.problem(site(1), f"{here}/gone", None) == "no such file or directory"
    assert not paths.was_found(site(1), f"{here}/gone")
    assert [paths.problem(site(number), here, None) for number in range(3)] == [None] * 3
    assert [paths.was_found(site(number), here) for number in range(4)] == [False, True, True, False]


def test_a_dead_mount_times_out_and_holds_one_thread(monkeypatch):
    answer, asked, stat = threading.Event(), [], os.stat

    def hanging(path, **options):
        if path == "/dead":
            asked.append(path)
            return answer.wait()
        return stat(path, **options)

    monkeypatch.setattr(probe, "TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(os, "stat", hanging)
    paths = PathProbe()
    try:
        assert all("did not answer" in paths.problem(site(1), "/dead", None) for _ in range(5))
        assert len(asked) <= 1
    finally:
        answer.set()
