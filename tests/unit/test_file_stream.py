"""The file stream: what is sent arrives, a broken one resumes, and none writes outside its folder."""

import contextlib
import io
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.fs import download as downloading
from rota.fs.download import Download, DownloadFailed
from rota.fs.frames import CHUNK_BYTES, End, Folder, Item, pack
from rota.fs.listing import Selection, list_folder, make_links_relative, opened_folder
from rota.fs.receiving import FolderReceiver
from rota.fs.sending import INTACT, batched, from_disk, send_folder
from rota.schemas.http.outputs import Entry, FileRequest, JobAttempt
from tests.support.files import contents, write

REQUEST = FileRequest(node="n1", jobs=[JobAttempt("job", 1)])
LARGE = "".join(f"{number:07}\n" for number in range(CHUNK_BYTES // 3))


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(downloading, "RETRY_SECONDS", 0)


def pieces(source, request):
    with opened_folder(source) as folder:
        yield from send_folder("job", list_folder(folder), request, from_disk(folder))
    yield pack(End())


def receive(target, answer):
    """Download with `answer(request)` as each stream, and give how many bytes each had."""
    sizes = []

    @contextlib.contextmanager
    def open_stream(request):
        sizes.append(len(data := answer(request)))
        yield io.BytesIO(data).read1

    download = Download(REQUEST, {"job": FolderReceiver("job", target)})
    download.run(open_stream)
    assert download.arrived == {"job"}
    return sizes


@settings(max_examples=25, derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(0, len(LARGE)), max_size=4))
def test_a_stream_that_is_cut_anywhere_resumes_and_sends_little_twice(tmp_path_factory, cuts):
    files = {"a": "small", "deep/large": LARGE, "deep/empty": "", "z": "last"}
    source, target = write(tmp_path_factory.mktemp("source"), files), tmp_path_factory.mktemp("target")
    (source / "link").symlink_to("deep/large")
    cuts = iter(cuts)
    sizes = receive(target, lambda request: b"".join(batched(pieces(source, request)))[: next(cuts, None)])
    assert contents(target) == contents(source)
    assert (target / "a").stat().st_mtime_ns == (source / "a").stat().st_mtime_ns
    assert sum(sizes) < len(LARGE) + 500 * len(sizes)


@pytest.mark.parametrize(
    "change", [lambda path: os.truncate(path, 5), lambda path: path.write_text(LARGE[::-1])]
)
def test_a_file_that_changes_as_it_is_sent_comes_again(tmp_path, change):
    source = write(tmp_path / "source", {"large": LARGE})
    os.utime(source / "large", (1, 1))
    pending = [change]

    def answer(request):
        sent = b""
        for piece in pieces(source, request):
            sent += piece
            if len(piece) == CHUNK_BYTES and pending:
                pending.pop()(source / "large")
        return sent

    assert len(receive(tmp_path / "target", answer)) == 2
    assert contents(tmp_path / "target") == contents(source)


def test_a_stream_that_never_gets_further_is_given_up(tmp_path):
    with pytest.raises(DownloadFailed, match="n1 keeps failing: the connection broke") as failure:
        receive(tmp_path, lambda request: pack(Folder("job")))
    assert failure.value.cause == "interrupted"


def file(path):
    return pack(Item(Entry(path, "file", 3))) + b"new" + INTACT


def folder(path):
    return pack(Item(Entry(path, "folder")))


def link(path, target):
    return pack(Item(Entry(path, "link", target=os.fsencode(target))))


ESCAPES = {
    "climbs": lambda victim: file(b"../victim/file"),
    "climbs from a folder": lambda victim: folder(b"a") + file(b"a/../../victim/file"),
    "is absolute": lambda victim: file(os.fsencode(victim / "file")),
    "is absolute at the root": lambda victim: file(b"/file"),
    "names the parent as a folder": lambda victim: (
        folder(b"..") + folder(b"../victim") + file(b"../victim/file")
    ),
    "goes through its own link": lambda victim: link(b"door", victim) + file(b"door/file"),
    "calls its link a folder": lambda victim: link(b"door", victim) + folder(b"door") + file(b"door/file"),
    "goes through an old link": lambda victim: folder(b"old") + file(b"old/file"),
    "has a NUL": lambda victim: file(b"a\0b"),
    "is another job's": lambda victim: pack(Folder("../victim")) + file(b"file"),
    "is no stream": lambda victim: b"<html>Sign in</html>",
}


@pytest.mark.parametrize("name", ESCAPES)
def test_no_name_or_link_writes_outside_the_folder(tmp_path, name):
    victim, target = write(tmp_path / "victim", {"file": "old"}), write(tmp_path / "target", {})
    (target / "old").symlink_to(victim)
    with pytest.raises(DownloadFailed) as failure:
        receive(target, lambda request: pack(Folder("job")) + ESCAPES[name](victim) + pack(End()))
    assert (failure.value.cause, contents(victim)) == ("refused", {"file": "old"})


def test_a_file_replaces_a_link_and_is_not_written_through_it(tmp_path):
    victim = write(tmp_path / "victim", {"file": "old"})
    stream = pack(Folder("job")) + link(b"door", victim / "file") + file(b"door") + pack(End())
    receive(tmp_path / "target", lambda request: stream)
    assert (contents(tmp_path / "target"), contents(victim)) == ({"door": "new"}, {"file": "old"})


def listed(top):
    with opened_folder(top) as descriptor:
        return list_folder(descriptor)


@pytest.mark.parametrize(
    ("patterns", "paths"),
    [
        (["*.json"], "a.json logs logs/b.json"),
        (["/*.json"], "a.json"),
        (["logs"], "logs logs/b.json logs/c.txt"),
        (["logs/*.txt", "a.json"], "a.json logs logs/c.txt"),
        (["latest"], "latest step step/weights"),
        (["*.csv"], ""),
    ],
)
def test_patterns_bring_parents_and_the_targets_of_links(tmp_path, patterns, paths):
    write(tmp_path, dict.fromkeys(["a.json", "logs/b.json", "logs/c.txt", "step/weights"], ""))
    (tmp_path / "latest").symlink_to("step")
    assert (
        sorted(entry.path.decode() for entry in Selection(patterns).narrow(listed(tmp_path))) == paths.split()
    )


def test_only_links_into_the_experiment_become_relative(tmp_path):
    job = write(tmp_path / "42" / "train", {"deep/x": ""})
    targets = {"deep/own": job / "e3.pt", "sibling": tmp_path / "42/prepare/x", "other": tmp_path / "421/x"}
    for name, target in targets.items():
        (job / name).symlink_to(target)
    make_links_relative(entries := listed(job), tmp_path / "42", "train")
    found = {entry.path.decode(): entry.target.decode() for entry in entries if entry.target}
    assert found == {"deep/own": "../e3.pt", "sibling": "../prepare/x", "other": str(tmp_path / "421/x")}
