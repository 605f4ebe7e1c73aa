"""Packing code, and unpacking what anyone may have packed."""

import io
import os
import subprocess
import tarfile

import pytest

from rota.fs import tarball
from rota.fs.tarball import PackingError, pack_code
from rota.fs.unpacking import Limits, UnsafeArchive, unpack
from rota.schemas.base import codec
from rota.schemas.http.manifest import Manifest, check_folders, check_path
from tests.support.files import archive, contents, write


def shipped(folder, *extra):
    with tarfile.open(fileobj=io.BytesIO(pack_code(folder, extra).data)) as packed:
        return [member.name for member in packed if not member.isdir()]


def test_the_digest_depends_only_on_what_files_hold(tmp_path):
    files = {"b.py": "b", "a/é.py": "a", "a b/" + "x" * 200: ""}
    one = write(tmp_path / "one", files)
    two = write(tmp_path / "two", dict(reversed(files.items())) | {"__pycache__/b.pyc": "", ".git/HEAD": ""})
    os.utime(two / "b.py", (0, 0))
    (two / "b.py").chmod(0o600)
    assert pack_code(one) == pack_code(two)
    (two / "b.py").chmod(0o700)
    assert pack_code(one).digest != pack_code(two).digest


def test_code_comes_out_as_it_went_in(tmp_path):
    code = write(tmp_path / "code", {"run.sh": "echo", "lib/a.py": "a", os.fsdecode(b"caf\xe9"): "latin"})
    (code / "run.sh").chmod(0o4755)
    (code / "empty").mkdir()
    (code / "inside").symlink_to(code / "lib")
    (code / "outside").symlink_to("../datasets")
    os.mkfifo(code / "pipe")
    out = write(tmp_path / "out", {})
    unpack(io.BytesIO(pack_code(code).data), out)
    assert contents(out) == contents(code) | {"inside": "-> lib", "outside": f"-> {tmp_path}/datasets"}
    assert (out / "empty").is_dir()
    assert ((out / "run.sh").stat().st_mode & 0o7100, (out / "lib/a.py").stat().st_mode & 0o111) == (0o100, 0)


def test_nested_ignore_files_mean_what_they_mean_to_git(tmp_path):
    names = [
        "a.log",
        "keep.log",
        "top",
        "build/x",
        "#x",
        "sp ace",
        "w/a/b.tmp",
        "out",
        "doc/a.txt",
        "doc/b/c.txt",
    ]
    files = {prefix + name: "" for prefix in ("", "sub/", "sub/deep/") for name in names}
    files[".gitignore"] = (
        "# note\n*.log\n!keep.log\n/top\nbuild/\n!build/x\n\\#x\nw/**/*.tmp\nout/\nsp ace  \n"
    )
    files["sub/.gitignore"] = "\ufeff!a.log\r\ndoc/*.txt\r\n"
    files["sub/deep/.gitignore"] = "*\n!*/\n!*.txt\n"
    files["sub/w/.gitignore"] = "!a/\n[z-a]\nbad\\\n"
    files["doc/.gitignore"] = "b/**\n!b/c.txt\n"
    write(
        tmp_path,
        files | {"sub/w/a/kept-out.log": "", "w/a/kept-out.log": "", "w/.gitignore": "!a/", "doc/b/d": ""},
    )
    without_git = shipped(tmp_path)
    git(tmp_path, "init")
    listed = git(tmp_path, "-c", "core.excludesFile=", "ls-files", "-zo", "--exclude-standard").decode()
    assert sorted(without_git) == sorted(shipped(tmp_path)) == sorted(listed.split("\0")[:-1])


def git(folder, *arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    return subprocess.run(
        ["git", "-C", folder, *identity, *arguments], check=True, capture_output=True
    ).stdout


def test_in_a_repository_what_git_tracks_or_would_add_ships(tmp_path, monkeypatch):
    write(tmp_path, {"config": f"[core]\nexcludesFile = {tmp_path}/global", "global": "*.key"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    kept = ["classes.csv", "data/kept", "new/é file.py", "train.py"]
    ignored = ["big.csv", "data/raw", "data/more/raw", "new/a.key", "notes", "logs/a.csv"]
    code = write(tmp_path / "repo" / "code", dict.fromkeys([*kept, *ignored, "deleted"], ""))
    git(write(code.parent, {".gitignore": "*.csv\ndata/\n"}), "init")
    write(code.parent, {".git/info/exclude": "notes"})
    git(code, "add", "-f", "classes.csv", "data/kept", "deleted")
    (code / "deleted").unlink()
    assert shipped(code) == kept
    unpack(io.BytesIO(pack_code(code).data), out := write(tmp_path / "out", {}))
    assert (out / "logs").is_dir() and not (out / "data" / "more").exists()

    write(code, {".rotaignore": ".rotaignore\nclasses.csv\n!notes\n!data/more/\n"})
    assert shipped(code) == ["data/kept", "data/more/raw", "new/é file.py", "notes", "train.py"]


def test_a_repository_within_the_code_has_its_own_rules(tmp_path):
    inner = write(tmp_path / "inner", {".gitignore": ".*\n*.pt", "a.csv": "", "forced.pt": "", "b.pt": ""})
    git(inner, "init")
    git(inner, "add", "-f", "forced.pt")
    git(inner, "commit", "-m", "first")
    git(write(tmp_path, {".gitignore": ".*\n*.csv"}), "init")
    assert shipped(tmp_path) == ["inner/a.csv", "inner/forced.pt"]
    git(tmp_path, "add", "inner")  # as a submodule is
    assert shipped(tmp_path) == ["inner/a.csv", "inner/forced.pt"]


@pytest.mark.parametrize("rule", ["build/", "*"])
def test_a_folder_that_its_repository_ignores_ships_by_its_own_rules(tmp_path, rule):
    git(write(tmp_path, {".gitignore": rule, "build/.gitignore": ".*", "build/a.py": ""}), "init")
    assert shipped(tmp_path / "build") == ["a.py"]


def test_rotaignore_has_the_last_word(tmp_path):
    rules = {".gitignore": ".*\n*.cfg", ".rotaignore": "!local.cfg\nnotes", ".ignore": "old"}
    write(tmp_path, rules | dict.fromkeys(["local.cfg", "other.cfg", "notes", "old"], ""))
    assert shipped(tmp_path) == ["local.cfg", "old"]
    assert shipped(tmp_path, ".ignore") == ["local.cfg"]


def test_an_ignore_file_that_cannot_be_read_is_refused_and_not_skipped(tmp_path):
    (tmp_path / ".rotaignore").write_text("secret.env\n", encoding="utf-16")
    with pytest.raises(PackingError, match=r"\.rotaignore is not UTF-8"):
        pack_code(tmp_path)


def test_more_than_100_mb_is_refused_naming_the_largest_files(tmp_path):
    for name, megabytes in {"small.py": 1, "data/big.bin": 70, "model.pt": 40}.items():
        os.truncate(write(tmp_path, {name: ""}) / name, megabytes << 20)
    with pytest.raises(
        PackingError, match=r"111\.0 MB.* data/big\.bin \(70\.0 MB\), model\.pt .*\.rotaignore"
    ):
        pack_code(tmp_path)


def test_too_many_files_are_refused_naming_the_fullest_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tarball, "MAX_CODE_FILES", 5)
    with pytest.raises(PackingError, match="most of them in venv"):
        pack_code(write(tmp_path, {"a.py": ""} | {f"venv/{number}": "" for number in range(9)}))


@pytest.mark.parametrize(
    "members",
    [
        [("../victim/file", "new")],
        [("a/../../victim/file", "new")],
        [("VICTIM/file", "new")],
        [("door", tarfile.SYMTYPE, "VICTIM"), ("door/file", "new")],
        [("door", tarfile.SYMTYPE, "../victim"), ("door", tarfile.DIRTYPE, ""), ("door/file", "new")],
        [("there-before/file", "new")],
        [("hard", tarfile.LNKTYPE, "../victim/file"), ("hard", "new")],
        [("device", tarfile.CHRTYPE, "")],
        [("x" * 300, "new")],
    ],
    ids=lambda members: members[0][0][:20],
)
def test_no_archive_writes_outside_its_folder(tmp_path, members):
    victim, top = write(tmp_path / "victim", {"file": "old"}), write(tmp_path / "top", {})
    (top / "there-before").symlink_to(victim)
    members = [
        [p.replace("VICTIM", str(victim)) if isinstance(p, str) else p for p in each] for each in members
    ]
    with pytest.raises(UnsafeArchive):
        unpack(io.BytesIO(archive(*members)), top)
    assert contents(victim) == {"file": "old"}


def test_a_file_replaces_a_link_and_not_what_that_points_to(tmp_path):
    victim, top = write(tmp_path / "victim", {"file": "old"}), write(tmp_path / "top", {})
    unpack(io.BytesIO(archive(("a", tarfile.SYMTYPE, str(victim / "file")), ("./a", "new"))), top)
    assert (contents(victim), contents(top)) == ({"file": "old"}, {"a": "new"})


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"no archive",
        archive(("a", "x" * 900))[:1000],
        archive(("a", "x" * 2000)),
        archive(*[("a", "")] * 9),
    ],
    ids=["empty", "text", "cut short", "too large", "too many"],
)
def test_a_damaged_or_oversized_archive_is_refused_and_leaves_no_half_file(tmp_path, data):
    with pytest.raises(UnsafeArchive):
        unpack(io.BytesIO(data), tmp_path, Limits(1000, 5))
    assert not any(contents(tmp_path).values())


@pytest.mark.parametrize(
    "path", ["", ".", "/", "/etc", "..", "data/../..", "data/../models", "a\0b", "\ud800"]
)
def test_a_synced_path_stays_inside_the_project(path):
    with pytest.raises(ValueError, match="inside the project"):
        check_path(path)
    with pytest.raises(codec.Malformed):
        codec.from_document({"type": "manifest.v1", "removals": {path: "id"}}, Manifest)


def test_synced_folders_are_taken_as_people_type_them():
    assert check_folders(["./data/", "data", "runs//best"]) == ["data", "runs/best"]
    with pytest.raises(ValueError, match="only the outer one"):
        check_folders(["data", "data/raw"])


def test_a_manifest_of_a_newer_release_is_refused():
    with pytest.raises(codec.Malformed, match=r"manifest\.v2"):
        codec.decode(b'{"type": "manifest.v2"}', Manifest)
