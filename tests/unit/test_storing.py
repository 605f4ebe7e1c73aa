"""Copies of an output folder in the blob store: only changes travel, and no file is stored torn."""

from pathlib import Path

import pytest

from rota.agents.files.storing import FolderCopy, files_being_written, stamps_of
from rota.fs.listing import list_folder, opened_folder
from rota.schemas.http.outputs import BLOCK_BYTES, OutputManifest
from tests.support.files import write

GOLDEN = Path(__file__).parents[1] / "golden" / "output-manifest-v1.msgpack"


class Store:
    """Stands in for a node's connection to the gateway, and keeps what is uploaded."""

    def __init__(self, folder):
        self.folder = folder
        self.blobs = {}
        self.uploads = []
        self.on_upload = lambda: None
        self._copy = FolderCopy(folder.parent, folder.name)

    def upload(self, digest, file, size_bytes):
        self.uploads.append(size_bytes)
        self.blobs[digest] = file.read()
        self.on_upload()

    def download(self, digest, file):
        file.write(self.blobs[digest])

    def restart(self):
        self._copy = FolderCopy(self.folder.parent, self.folder.name)
        self._copy.continue_from(self, self.manifest)

    def copy(self):
        """What a new copy holds."""
        self.uploads = []
        with opened_folder(self.folder) as folder:
            entries = list_folder(folder)
            stored = self._copy.store(
                self, folder, entries, stamps_of(folder, entries), files_being_written()
            )
        self.uploads.pop()  # the manifest
        self.manifest = stored.manifest
        files = (
            entry
            for entry in OutputManifest.decode(self.blobs[stored.manifest]).entries
            if entry.kind == "file"
        )
        return {entry.path.decode(): b"".join(map(self.blobs.get, entry.blocks)).decode() for entry in files}


@pytest.fixture
def store(tmp_path):
    return Store(write(tmp_path / "train", {"config": "lr", "step/1.pt": "one"}))


def test_only_changed_files_are_read_again(store):
    assert store.copy() == {"config": "lr", "step/1.pt": "one"}
    write(store.folder, {"step/1.pt": "ONE!"})
    assert (store.copy(), store.uploads) == ({"config": "lr", "step/1.pt": "ONE!"}, [4])
    (store.folder / "config").unlink()
    assert (store.copy(), store.uploads) == ({"step/1.pt": "ONE!"}, [])


def test_a_file_that_is_open_for_writing_keeps_its_last_version(store):
    store.copy()
    with (store.folder / "step/1.pt").open("w") as file:
        print("half", file=file, flush=True)
        assert store.copy()["step/1.pt"] == "one"
    assert store.copy()["step/1.pt"] == "half\n"


def test_a_file_that_changes_while_it_is_read_is_left_out(store):
    write(store.folder, {"large": "a" * (BLOCK_BYTES + 1)})

    def rewrite():
        if store.uploads[-1] == BLOCK_BYTES:
            write(store.folder, {"large": "b" * (BLOCK_BYTES + 2)})

    store.on_upload = rewrite
    assert sorted(store.copy()) == ["config", "step/1.pt"]


def test_a_deleted_checkpoint_stays_until_the_next_is_whole_whatever_log_stays_open(store):
    with (store.folder / "events").open("w"):
        store.copy()
        (store.folder / "step/1.pt").unlink()
        with (store.folder / "step/2.pt").open("w") as file:
            print("two", file=file, flush=True)
            assert store.copy() == store.copy() == {"config": "lr", "step/1.pt": "one"}
        assert store.copy() == {"config": "lr", "step/2.pt": "two\n"}


def test_a_deleted_checkpoint_stays_if_every_copy_meets_a_later_one_half_written(store):
    store.copy()
    for step in range(2, 6):
        (store.folder / f"step/{step - 1}.pt").unlink()
        with (store.folder / f"step/{step}.pt").open("w"):
            assert store.copy() == {"config": "lr", "step/1.pt": "one"}
    assert store.copy() == {"config": "lr", "step/5.pt": ""}


def test_a_checkpoint_that_is_deleted_after_the_next_was_begun_stays(store):
    with (store.folder / "step/2.pt").open("w"):
        store.copy()
        (store.folder / "step/1.pt").unlink()
        assert store.copy() == {"config": "lr", "step/1.pt": "one"}


def test_deleted_checkpoints_do_not_pile_up_while_newer_ones_are_stored(store):
    store.copy()
    for step in range(2, 12, 2):
        for old in (store.folder / "step").iterdir():
            old.unlink()
        write(store.folder, {f"step/{step}.pt": "whole"})
        with (store.folder / f"step/{step + 1}.pt").open("w"):
            copy = store.copy()
    assert sorted(copy) == ["config", "step/10.pt", "step/8.pt"]


def test_a_copy_that_continues_from_another_has_its_versions_to_fall_back_on(store):
    store.copy()
    store.restart()
    with (store.folder / "step/1.pt").open("w"):
        assert store.copy() == {"config": "lr", "step/1.pt": "one"}


def test_the_first_format_is_still_read():
    entries = OutputManifest.decode(GOLDEN.read_bytes()).entries
    assert [(each.path, each.kind, each.size, each.target, len(each.blocks)) for each in entries] == [
        (b"best", "link", 0, b"step/\xff", 0),
        (b"step", "folder", 0, b"", 0),
        (b"step/\xff", "file", 3, b"", 1),
    ]


def test_a_checkpoint_that_is_replaced_while_the_folder_is_listed_does_not_leave_it_empty(tmp_path):
    (tmp_path / "step-1").touch()

    def replace_first(name):
        if name == "step-1":
            (tmp_path / "step-1").rename(tmp_path / "step-2")
        return False

    with opened_folder(tmp_path) as folder:
        assert [entry.path for entry in list_folder(folder, replace_first)] == [b"step-2"]
