"""Text that looks as if Rota would expand it stays as typed, and gets a warning that shows what works."""

import pytest

from rota.specfile.files import load_file, load_mapping, read_document
from rota.specfile.literals import MAX_WARNINGS
from tests.support.docs import ROOT


def load(keys):
    defaults = {"command": "true", "grid": {"lr": ["1"]}}
    return load_mapping({"defaults": defaults, "jobs": {"a": read_document(keys)}})


def test_the_values_stay_as_typed():
    draft = load('{env: {PATH: "/x:$PATH"}, workdir: "d${lr}", grid: {lr: [1, 7..10]}}')
    group = draft.spec.groups["a"]
    assert (group.launch.env, group.launch.workdir) == ({"PATH": "/x:$PATH"}, "d${lr}")
    assert (group.grid[0].values, len(draft.warnings)) == (["1", "7..10"], 3)


@pytest.mark.parametrize(
    ("keys", "where", "fix"),
    [
        ("env: {PATH: /x:$PATH}", "env.PATH: '$PATH'", 'export PATH="/x:$PATH";'),
        ("env: {DATA: ~/data}", "env.DATA: '~'", 'export DATA="$HOME/data";'),
        ("workdir: d${lr}", "workdir: '${lr}'", 'cd "d${lr}" &&'),
        ("workdir: ~/work", "workdir: '~'", 'cd "$HOME/work" &&'),
        ('{image: x, mounts: ["/d/${lr}:/d"]}', "mounts: '${lr}'", "mount their parent"),
        ("image: torch:${lr}", "image: '${lr}'", "a job for each image"),
        ("grid: {n: [1, 7..10]}", "grid.n: '7..10'", "`n: 7..10`"),
        ("grid: [{n: 1..2}, {n: 3..4}]", "grid.n: '1..2'", "`n: 1..2`"),
        ("grid: {n: [0.1 0.01]}", "grid.n: '0.1 0.01'", "[0.1, 0.01]"),
        ("grid: {f: data/*.csv}", "grid.f: 'data/*.csv'", "{lines: FILE}"),
        ('grid: {n: [1], out: ["d${n}"]}', "grid.out: 'd${n}'", "in the command"),
        ("command: [train, --lr=$lr]", "command: '$lr'", "`${lr}`"),
        ('command: [train, "${rl}"]', "command: '${rl}'", "only ${lr}"),
        ('command: [train, "${lr%.*}"]', "command: '${lr%.*}'", "one string"),
        ("command: [train, $ROTA_OUTPUT_DIR/m]", "command: '$ROTA_OUTPUT_DIR'", "one string"),
        ('command: [train, ">", log]', "command: '>'", "one string"),
        ("command: train --lr {{ lr }}", "command: '{{ lr }}'", "`${lr}`"),
        ('tasks: [x, [train, "{lr}"]]', "tasks[1]: '{lr}'", "`${lr}`"),
    ],
)
def test_the_warning_names_the_place_and_what_works(keys, where, fix):
    (warning,) = load(keys).warnings
    assert warning.startswith(f"jobs.a.{where}") and fix in warning, warning


@pytest.mark.parametrize(
    "keys",
    [
        "env: {PRICE: 5$, END: ^a$, TILDE: a~/b}",
        "grid: {n: 7..10, path: [../up, 1.2.3, a b]}",
        'command: [train, "${lr}", $HOME]',
        'command: [bash, -c, "echo $lr ${lr%.*} > $ROTA_OUTPUT_DIR/x"]',
        """command: [python, -c, "print(f'{lr}')"]""",
        'command: echo "$lr" ${lr} {a,b}',
    ],
)
def test_what_works_gets_no_warning(keys):
    assert load(keys).warnings == []


def test_passed_variables_and_lines_of_a_file_are_data(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSED", "a$Secret")
    (tmp_path / "lines").write_text("7..10\n$x\n")
    job = {"command": "true", "pass_env": "PASSED", "grid": {"n": {"lines": "lines"}}}
    assert load_mapping({"jobs": {"a": job}}, tmp_path).warnings == []


def test_a_default_is_named_once_and_many_warnings_are_cut_short():
    jobs = {f"j{number}": {} for number in range(50)}
    shared = {"command": ["echo", "$ROTA_JOB"], "env": {"A": "$B"}}
    warnings = load_mapping({"defaults": shared, "jobs": jobs}).warnings
    assert [warning.partition(":")[0] for warning in warnings] == ["defaults.env.A", "defaults.command"]
    assert len(load_mapping({"jobs": dict.fromkeys(jobs, shared)}).warnings) == MAX_WARNINGS + 1


def test_the_examples_get_no_warning():
    files = [path for path in (ROOT / "examples").rglob("*.yaml") if "\njobs:" in path.read_text()]
    assert files and [warning for path in files for warning in load_file(path).warnings] == []
