"""What travels with an `environment`, and what is refused at submission."""

import io
import tarfile

import pytest

from rota.specfile import Invalid
from rota.specfile.files import load_file, load_mapping
from tests.support.files import write

PROJECT = '[project]\nname = "app"\nversion = "1"\n'
BUILT = PROJECT + "[build-system]\nrequires = []\n"


def draft(folder, file, **job):
    return load_mapping({"environment": file, "jobs": {"a": {"command": "true", **job}}}, folder)


def described(folder, file):
    return draft(folder, file).document["submission"]["environments"][file]


def shipped(folder, file):
    (blob,) = draft(folder, file).environment_blobs
    with tarfile.open(fileobj=io.BytesIO(blob)) as archive:
        return {member.name for member in archive if member.isfile()}


def test_a_requirements_file_brings_all_that_it_names_and_no_more(tmp_path):
    lines = [
        "-r ../common.txt  # -r absent.txt",
        "--constraint=pins/c.txt",
        "-f wheels",
        "--index-url https://${TOKEN}@index.example/simple",
        'one.whl ; python_version > "3"',
        "two[x] @ file:dist/two.tar.gz \\",
        "  --hash=sha256:00",
        '-e "./lib[dev]"',
        "numpy>=1 ; os_name != 'a/b'",
        "-e git+https://host.example/x.git#egg=x",
        "three @ https://host.example/three.whl",
    ]
    wanted = dict.fromkeys(["app/one.whl", "app/dist/two.tar.gz", "app/wheels/w.whl", "app/lib/code.py"], "")
    wanted |= {"app/requirements.txt": "\n".join(lines), "common.txt": "-r app/requirements.txt"}
    wanted |= {"app/pins/c.txt": "-c d.txt", "app/pins/d.txt": "", "app/.python-version": "3.12"}
    wanted |= {"app/lib/setup.py": "", "app/lib/.gitignore": "*.pt"}
    write(tmp_path, wanted | {"app/train.py": "", "app/lib/model.pt": "", "app/wheels/.gitignore": "*"})
    assert shipped(tmp_path / "app", "requirements.txt") == set(wanted)
    found = described(tmp_path / "app", "requirements.txt")
    assert (found["file"], found["folder"], found["variables"]) == ("app/requirements.txt", "app", ["TOKEN"])


def test_the_hash_depends_on_the_text_and_not_on_how_or_where_it_was_saved(tmp_path):
    plain = described(write(tmp_path / "plain", {"r.txt": "a\nb\n", "train.py": ""}), "r.txt")
    for encoding in ("utf-8-sig", "utf-16"):
        (write(tmp_path / encoding, {}) / "r.txt").write_text("a\nb\n", encoding=encoding, newline="\r\n")
        assert described(tmp_path / encoding, "r.txt") == plain
    (write(tmp_path / "linked", {}) / "r.txt").symlink_to(tmp_path / "plain" / "r.txt")
    assert described(tmp_path / "linked", "r.txt") == plain
    assert described(write(tmp_path / "other", {"r.txt": "a\n"}), "r.txt") != plain


def test_a_project_brings_its_source_only_if_it_is_built(tmp_path):
    write(tmp_path, {"pyproject.toml": PROJECT, "uv.lock": "", "train.py": ""})
    assert (
        shipped(tmp_path, "uv.lock") == shipped(tmp_path, "pyproject.toml") == {"pyproject.toml", "uv.lock"}
    )
    write(tmp_path, {"pyproject.toml": BUILT, ".gitignore": ".*\nuv.lock"})
    assert shipped(tmp_path, "uv.lock") == {"pyproject.toml", "uv.lock", "train.py"}


def test_a_member_brings_its_workspace_and_path_dependencies(tmp_path):
    wanted = {
        "all/pyproject.toml": '[tool.uv.workspace]\nmembers = ["*"]\nexclude = ["old"]',
        "all/uv.lock": "",
        "all/app/pyproject.toml": PROJECT + '[tool.uv.sources]\nlib = {path = "../../lib"}',
        "all/other/pyproject.toml": BUILT,
        "lib/pyproject.toml": BUILT,
        "lib/lib.py": "",
    }
    write(tmp_path, wanted | {"all/old/pyproject.toml": BUILT, "all/notes": ""})
    assert shipped(tmp_path / "all" / "app", "pyproject.toml") == set(wanted)


def test_an_absolute_path_is_not_shipped_and_says_so(tmp_path):
    write(tmp_path, {"r.txt": "pkg @ file:///srv/pkg.whl\n-f /srv/wheels\n"})
    (warning,) = draft(tmp_path, "r.txt").warnings
    assert "/srv/pkg.whl" in warning and "every node" in warning


@pytest.mark.parametrize(
    ("files", "file", "job", "words"),
    [
        ({}, "requirements.txt", {}, "requirements.txt.*cannot be read"),
        ({"r.txt/a": ""}, "r.txt", {}, "is not a file"),
        ({"r.txt": "-r gone.txt"}, "r.txt", {}, "gone.txt.*cannot be read"),
        ({"r.txt": "-e ."}, "r.txt", {}, "neither a package's file nor a Python project"),
        ({"r.txt": "-f wheels"}, "r.txt", {}, "wheels, which does not exist"),
        ({"r.txt": "-r a\0b"}, "r.txt", {}, "r.txt"),
        ({"r.txt": "-r " + "x" * 5000}, "r.txt", {}, "too long"),
        ({"uv.lock": ""}, "uv.lock", {}, "pyproject.toml.*cannot be read"),
        ({"pyproject.toml": "[project"}, "pyproject.toml", {}, "not valid TOML"),
        ({"pyproject.toml": "[tool.poetry]"}, "pyproject.toml", {}, r"no \[project\] table"),
        (
            {"pyproject.toml": PROJECT + 'dependencies = ["A_b>1"]', "uv.lock": ""},
            "uv.lock",
            {},
            "run `uv lock`",
        ),
        ({}, "environment.yml", {}, "setup: conda env create"),
        ({}, "poetry.lock", {}, "not a requirements file"),
        ({}, {"A": "b"}, {}, "for variables, write `env`"),
        ({}, "A=b", {}, "for variables, write `env`"),
        ({}, "r.txt", {"image": "busybox"}, "install the packages in the image"),
        ({}, "r.txt", {"container": "web"}, "`environment: null`"),
        ({}, None, {"container": "web", "setup": "make"}, "the first of `tasks`"),
    ],
)
def test_what_cannot_work_is_refused_with_the_fix(tmp_path, files, file, job, words):
    with pytest.raises(Invalid, match=words):
        draft(write(tmp_path, files), file, **job)


def test_a_job_may_opt_out_and_an_error_names_the_line(tmp_path):
    text = "jobs:\n  a: {command: x, image: i, environment: null}\n  b: {command: x}\nenvironment: r.txt\n"
    write(tmp_path, {"e.yaml": text})
    with pytest.raises(Invalid) as refusal:
        load_file(tmp_path / "e.yaml")
    assert refusal.value.line == 4
    groups = load_file(write(tmp_path, {"r.txt": ""}) / "e.yaml").spec.groups
    assert [group.launch.environment for group in groups.values()] == [None, "r.txt"]
