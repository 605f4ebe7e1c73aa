"""The lines that differ between two archives of shipped code."""

import os

import pytest

from rota.api.provenance import code_diff
from rota.api.stores.blobs import Blobs
from rota.fs.tarball import pack_code
from rota.schemas.base import codec
from tests.support.files import write


@pytest.fixture
def compare(tmp_path):
    blobs = Blobs(str(tmp_path / "blobs"))

    def changed(with_lines=True, lose=False):
        a, b = (blobs.put(pack_code(tmp_path / side).data) for side in "ab")
        if lose:
            blobs.delete(a)
        files, notes = code_diff.changed_files(blobs.url, [("the shipped code", a, b)], with_lines)
        codec.encode(files)
        return {file.path: (file.change, file.patch, file.note) for file in files}, notes

    return changed


def test_each_kind_of_change_is_shown(tmp_path, compare):
    a = write(tmp_path / "a", {"same": "x\n", "src/fit.py": "a\nlr = 1\n", "gone": "old\n", "run": "go\n"})
    b = write(tmp_path / "b", {"same": "x\n", "src/fit.py": "a\nlr = 2", "new": "\fnew\r\n", "run": "go\n"})
    (b / "run").chmod(0o755)
    (a / "weights").write_bytes(b"\0\1")
    (b / "weights").write_bytes(b"\xff\xfe\xfd")
    (b / "link").symlink_to("same")
    (b / os.fsdecode(b"\xff")).touch()
    files, notes = compare()
    assert notes == [] and files == {
        "src/fit.py": (
            "changed",
            "@@ -1,2 +1,2 @@\n a\n-lr = 1\n+lr = 2\n\\ No newline at end of file\n",
            "",
        ),
        "gone": ("removed", "@@ -1 +0,0 @@\n-old\n", ""),
        "new": ("added", "@@ -0,0 +1 @@\n+\fnew\r\n", ""),
        "run": ("changed", "", "file became executable"),
        "weights": ("changed", "", "binary, 2B to 3B"),
        "link": ("added", "", "b links to same"),
        "\\xff": ("added", "", ""),
    }


def test_a_diff_is_bounded_and_says_what_it_leaves_out(tmp_path, compare, monkeypatch):
    monkeypatch.setattr(code_diff, "MAX_FILES", 3)
    write(tmp_path / "a", {"a-huge": "x\n" * 600_000, "b-long": ""})
    write(tmp_path / "b", {"a-huge": "", "b-long": "line\n" * 100_000, "c": "c\n", "d": "", "e": ""})
    files, notes = compare()
    assert "past the limits" in files["a-huge"][2] and notes == ["2 more files of the shipped code differ."]
    _, patch, note = files["b-long"]
    assert len(patch) <= code_diff.MAX_FILE_PATCH_CHARACTERS and patch.endswith("+line\n")
    assert note == f"{100_000 - patch.count('+line'):,} more lines of the diff are left out"
    assert [patch for _, patch, _ in compare(with_lines=False)[0].values()] == ["", "", ""]


def test_code_that_was_collected_is_said_to_be_gone(tmp_path, compare):
    write(tmp_path, {"a/fit.py": "1", "b/fit.py": "2"})
    files, [note] = compare(lose=True)
    assert files == {} and "no longer stored" in note
