"""Whose a folder of outputs is, when an agent of the first release made it and left no record."""

import pytest

from rota.agents.files.folders import ExperimentFolder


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
