"""A node's folders of outputs: whose they are, and what they hold after a replacement or a crash."""

import os
import shutil
from pathlib import Path

import pytest

from rota.agents.files.folders import MAX_CLOCK_ERROR_SECONDS, ExperimentFolder, JobFolder, Record, Source
from tests.support.files import contents, write

GOLDEN = Path(__file__).parents[1] / "golden" / "outputs-v1"
EARLIER, LATER = 1_700_000_000.25, 1_700_000_100.5


def claimed(outputs, submitted_at, files=None):
    folder = ExperimentFolder(outputs, 42, submitted_at)
    folder.register("n1")
    folder.claim_path()
    write(folder.path, files or {})
    return folder


@pytest.mark.parametrize("first_stamp", [EARLIER, None])
def test_two_experiments_with_one_id_never_share_a_folder(tmp_path, first_stamp):
    first = claimed(tmp_path, first_stamp, {"main/model": "first"})
    assert not ExperimentFolder(tmp_path, 42, LATER).find().exists()
    second = claimed(tmp_path, LATER, {"main/log": "second"})
    assert (contents(tmp_path / "42"), contents(first.find())) == (
        {"main/log": "second"},
        {"main/model": "first"},
    )
    first.claim_path()
    assert (contents(tmp_path / "42"), contents(second.find())) == (
        {"main/model": "first"},
        {"main/log": "second"},
    )
    second.remove()
    assert contents(tmp_path / "42") == {"main/model": "first"}
    first.remove()
    assert os.listdir(tmp_path) == []


def test_a_folder_of_the_first_release_is_its_experiments_and_no_later_ones(tmp_path):
    write(tmp_path / "42", {"main/model": "old"})
    os.utime(tmp_path / "42", (EARLIER - MAX_CLOCK_ERROR_SECONDS,) * 2)
    assert ExperimentFolder(tmp_path, 42, None).find() == tmp_path / "42"
    ExperimentFolder(tmp_path, 42, LATER).remove()
    assert contents(claimed(tmp_path, LATER).path) == {}
    assert contents(ExperimentFolder(tmp_path, 42, None).find()) == {"main/model": "old"}


def test_a_folder_that_an_older_agent_made_for_this_experiment_is_kept(tmp_path):
    write(tmp_path / "42", {"main/model": "mine"})
    assert contents(claimed(tmp_path, LATER).path) == {"main/model": "mine"}


class Crash(Exception): ...


@pytest.mark.parametrize("steps", range(5))
def test_a_crash_during_a_replacement_loses_nothing_and_vouches_for_nothing(tmp_path, monkeypatch, steps):
    folder = claimed(tmp_path, LATER, {"train/step": "written here"})
    job, draft = folder.job("train"), write(folder.records / "draft", {"step": "copy"})
    left = iter(range(steps))

    def until_the_crash(step):
        def counted(*arguments):
            if next(left, None) is None:
                raise Crash
            return step(*arguments)

        return counted

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Path, "rename", until_the_crash(Path.rename))
        patch.setattr(JobFolder, "write", until_the_crash(JobFolder.write))
        job.replace(draft, Record([Source(2, "n2")]), 3)
        raise Crash
    assert contents(job.find(1).path) == {"step": "written here"}
    record = job.read()
    assert not (record and record.sources) or contents(job.path) == {"step": "copy"}


def test_the_first_format_is_still_read(tmp_path):
    """Attempt 1 of `train` ran here, and then the outputs of attempt 2 were copied from n2."""
    shutil.copytree(GOLDEN, tmp_path / "outputs", symlinks=True)
    folder = ExperimentFolder(tmp_path / "outputs", 42, LATER)
    job = folder.job("train")
    assert (folder.is_used_by("n1"), folder.is_used_by("n2")) == (True, False)
    assert (job.read().sources, contents(job.path)) == ([Source(2, "n2")], {"step": "2\n"})
    assert contents(job.find(1).path) == {"step": "1\n"}


@pytest.mark.parametrize(
    ("submitted_later_s", "is_own"), [(-10, True), (4, True), (600, True), (86_400, False)]
)
def test_a_clock_that_is_behind_the_leaders_does_not_disown_a_folder(tmp_path, submitted_later_s, is_own):
    (tmp_path / "17" / "train").mkdir(parents=True)
    folder = ExperimentFolder(tmp_path, 17, (tmp_path / "17").stat().st_mtime + submitted_later_s)
    assert (folder.find() / "train").exists() == is_own

    folder.claim_path()
    assert (tmp_path / "17" / "train").exists() == is_own
    assert (tmp_path / "17.history-first" / "train").exists() != is_own
