"""The command line, where it needs no cluster."""

import json
import subprocess
import sys
from types import SimpleNamespace

import click
import pytest

from rota.cli import errors
from rota.cli.display import output, words
from rota.cli.main import COMMANDS, main, rota
from rota.schemas.views import UsageRow
from rota.sdk.client import Client
from tests.support.docs import ROOT
from tests.support.waiting import free_port


@pytest.fixture
def call(monkeypatch, tmp_path, capfd):
    """Runs `rota` in this process, in an empty home; returns the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROTA_HOME", str(tmp_path))
    monkeypatch.delenv("ROTA_URL", raising=False)
    monkeypatch.delenv("ROTA_TOKEN", raising=False)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rota", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return (ended.value.code, *capfd.readouterr())

    return run


def every_command():
    for name in COMMANDS:
        command = rota.get_command(click.Context(rota), name)
        yield name, command
        yield from ((f"{name} {inner}", each) for inner, each in getattr(command, "commands", {}).items())


def test_every_command_has_an_example_and_json_and_is_in_the_manual(call):
    page = (ROOT / "docs/commands.md").read_text()
    for name, command in every_command():
        status, printed, _ = call(*name.split(), "--help")
        assert status == 0 and f"rota {name}" in printed.partition("Example:")[2], name
        assert "--json" in printed or isinstance(command, click.Group) or name == "broker", name
        assert f"rota {name.split()[0]}" in page, name


def test_a_dry_run_lists_each_cell(call, tmp_path):
    (tmp_path / "exp.yaml").write_text(
        'jobs: {a: {command: x}, b: {needs: a, command: [y, "${n}"], grid: {n: 1..2}, env: {V: 3.10}}}'
    )
    jobs = json.loads(call("submit", "exp.yaml", "--dry-run", "--json")[1])["jobs"]
    assert [(job["name"], job["command"], job["env"], job["needs"]) for job in jobs] == [
        ("a", "x", {}, []),
        ("b.0", ["y", "1"], {"V": "3.10", "n": "1"}, ["a"]),
        ("b.1", ["y", "2"], {"V": "3.10", "n": "2"}, ["a"]),
    ]


@pytest.mark.parametrize(
    ("typed", "command"),
    [
        (["gzip", "-k"], ["gzip", "-k", "a; b"]),
        (["cp", "{}", "out"], ["cp", "a; b", "out"]),
        (["cp", "${line}", "${line}.bak"], ["cp", "a; b", "a; b.bak"]),
        (["sh", "-c", 'echo "$line"'], ["sh", "-c", 'echo "$line"']),
        (["wc -l <"], 'wc -l < "$line"'),
    ],
)
def test_where_each_line_goes(call, tmp_path, typed, command):
    (tmp_path / "in.txt").write_text("a; b\n")
    printed = call("run", "--each-line", "in.txt", "--dry-run", "--json", "--", *typed)[1]
    assert json.loads(printed)["jobs"][0]["command"] == command


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["lss"], 2, "did you mean `rota ls`?"),
        (["show"], 2, "see `rota show --help`"),
        (["ls"], 3, "rota up"),
        (["submit", "nothing.yaml"], 2, "nothing.yaml: it cannot be read"),
        (["wait", "1", "--timeout", "1:30"], 2, "1h30m"),
        (["run", "--memory", "8", "true"], 125, "--memory: '8' has no unit"),
        (["run", "--gpu", "1", "true"], 125, "--gpus"),
        (["run", "--env", "A", "true"], 125, "NAME=VALUE"),
        (["run", "--max-parallel", "2", "true"], 125, "without --grid or --count"),
        (["run", "echo", "\udcff"], 125, "not UTF-8"),
        (["run", "true"], 125, "rota up"),
    ],
)
def test_a_mistake_gets_one_sentence_and_its_status(call, arguments, status, said):
    found, printed, complaint = call(*arguments)
    assert (found, printed, complaint.count("\n")) == (status, "", 1) and said in complaint, complaint


def test_a_saved_token_goes_only_to_the_saved_gateway(call, monkeypatch, tmp_path):
    saved, other = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (tmp_path / "client.json").write_text(json.dumps({"url": saved, "token": "t"}))
    status, _, complaint = call("ls")
    assert status == 3 and f"{saved} cannot be reached" in complaint
    monkeypatch.setenv("ROTA_URL", other)
    assert "There is no token" in call("ls")[2]
    (tmp_path / "client.json").write_text("{")
    assert "damaged" in call("ls")[2]


def test_a_missing_extra_gives_its_install_line():
    assert "'rota[agent]'" in str(errors.explain(ModuleNotFoundError(name="psutil"), "agent"))
    assert "'rota[server]'" in str(errors.explain(ModuleNotFoundError(name="faust"), "processor"))
    assert errors.explain(ModuleNotFoundError(name="typo"), "ls") is None


def test_listing_imports_nothing_slow():
    program = "import sys, rota.cli.main, rota.cli.reports.ls; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"yaml", "websockets", "pathspec", "asyncio", "rota.specfile"} & set(loaded.split())


def test_tables_align_wide_text_and_drop_empty_columns():
    lines = output.table(("NAME", "NONE", ">N"), [("日本", None, 1), ("a\x1b\n", "", 10.5)])
    assert [click.unstyle(line) for line in lines] == ["NAME        N", "日本        1", "a\\x1b\\n  10.5"]


def test_csv_cells_are_never_formulae(capsys):
    output.print_csv(["=h"], [["=1"], [" @a"], ["-1+1"], ["\t=1"], ["-1e-3"], [-2], ["a,b"]])
    assert capsys.readouterr().out.splitlines() == [
        "'=h",
        "'=1",
        "' @a",
        "'-1+1",
        "'\\t=1",
        "-1e-3",
        "-2",
        '"a,b"',
    ]


def test_the_share_used_is_of_the_hours_that_were_measured(call, monkeypatch):
    cpu = {"cpu_hours": 100, "cpu_hours_used": 20, "cpu_hours_measured": 40}
    row = UsageRow(
        user="ada", project=None, attempts=2, gpu_hours=10, gpu_hours_used=None, gpu_hours_measured=0, **cpu
    )
    monkeypatch.setenv("ROTA_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("ROTA_TOKEN", "t")
    monkeypatch.setattr(Client, "usage", lambda *_, **__: [row])
    assert " ".join(call("usage")[1].splitlines()[1].split()) == "ada 2 100.0 20.0 (50%) 10.0 unknown"


@pytest.mark.parametrize(("ended", "said"), [("11:55", "it ended 5m before"), ("13:00", "it ended 1h after")])
def test_an_ended_experiment_says_whether_it_met_its_deadline(ended, said):
    experiment = SimpleNamespace(deadline_at="2030-01-31T12:00:00Z", ended_at=f"2030-01-31T{ended}:00Z")
    assert said in words.deadline(experiment)
