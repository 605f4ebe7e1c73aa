"""What an experiment file means. Refusals are in test_specfile_refusals.py."""

import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.schemas.base import codec
from rota.schemas.spec import grid
from rota.schemas.spec.experiment import ExperimentSpec, Shape
from rota.specfile import Invalid, from_json
from rota.specfile.files import load_file, load_mapping, read_document
from rota.specfile.keys import EXPERIMENT_KEYS, JOB_KEYS
from rota.specfile.reference import markdown
from tests.support.docs import ROOT


@pytest.fixture
def load(tmp_path):
    def load_text(text, *overrides, name="exp.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        draft = load_file(tmp_path / name, overrides)
        assert from_json(codec.encode(draft.document)) == draft.spec  # the gateway reads the same
        return draft.spec

    return load_text


def cells(group):
    return [grid.params(group.grid, index) for index in range(group.size)]


def test_values_keep_the_text_as_typed(load):
    typed = {"LR": "1e-3", "VER": "3.10", "ID": "010", "AMP": "no", "N": "null", "T": "1:30", "HOME": "~"}
    pairs = ", ".join(f"{name}: {value}" for name, value in typed.items())
    launch = load(f"jobs: {{a: {{command: [true], env: {{{pairs}}}}}}}").groups["a"].launch
    assert (launch.env, launch.tasks[0].command) == (typed, ["true"])


def test_posted_numbers_keep_their_text():
    spec = from_json(
        b'{"jobs": {"a": {"command": [true, 1.0], "env": {"LR": 1e-3, "VER": 3.10}, "memory": null}}}'
    )
    launch = spec.groups["a"].launch
    assert (launch.env, launch.tasks[0].command) == ({"LR": "1e-3", "VER": "3.10"}, ["true", "1.0"])
    assert spec.workspace.folder is None


def test_a_list_command_is_kept_as_it_is(load):
    words = ["printf", "%s|", "a 'b'", "", "$HOME", "😀"]
    spec = load(json.dumps({"jobs": {"a": {"command": words}}}, indent="\t"), name="exp.json")
    assert spec.groups["a"].launch.tasks[0].command == words


def test_every_job_key(load, tmp_path):
    spec = load("""
        name: all keys 👩‍💻
        project: vision
        deadline: 6h
        outputs: out
        jobs:
          first: {tasks: [{name: a, command: x, count: 3}, y], container: web, gpus: 0.25}
          second:
            {command: x, shell: zsh, needs: first, when: always, count: 4, max_parallel: 2, max_failures: 0,
             cpus: 5E-01, memory: 8G, gpus: 2..4, gpu_model: A100|H100, ranks: 2..3, placement: one_node, node: n1,
             labels: {rack: 1}, priority: -3, preemptible: yes, time_limit: 1:30:00, on_timeout: requeue,
             stop_signal: sigint, grace: 0, warn_signal: USR1, warn_before: 1m, retries: 2, retry_delay: 1s,
             on_lost: fail, estimate: 1h, secrets: KEY, workdir: sub, ports: [web], image: busybox,
             mounts: [/data, "/a:/b:ro"], shm_size: 1G}
    """)
    first, second = spec.groups.values()
    assert (spec.name, spec.project, spec.deadline) == ("all keys 👩‍💻", "vision", 21_600)
    assert (spec.workspace.outputs, spec.workspace.folder) == (str(tmp_path / "out"), str(tmp_path))
    assert first.shape == Shape(gpus=1, gpu_millis=250, runtime="container", container="web")
    assert [first.launch.task_name(number) for number in range(4)] == ["a.0", "a.1", "a.2", "task1"]
    assert codec.parse(codec.encode(second)) == {
        "launch": {
            "tasks": [{"name": "main", "command": "x"}],
            "shell": "zsh",
            "secrets": ["KEY"],
            "workdir": "sub",
            "ports": ["web"],
            "time_limit": 5400,
            "stop_signal": "INT",
            "grace": 0,
            "warn_signal": "USR1",
            "warn_before": 60,
            "image": "busybox",
            "mounts": ["/data:/data", "/a:/b:ro"],
            "shm_size": 2**30,
        },
        "shape": {
            "cpu_millis": 500,
            "memory_bytes": 2**33,
            "gpus": 2,
            "max_gpus": 4,
            "gpu_models": ["A100", "H100"],
            "ranks": 2,
            "max_ranks": 3,
            "placement": "one_node",
            "node": "n1",
            "labels": [["rack", "1"]],
            "runtime": "image",
        },
        "needs": ["first"],
        "when": "always",
        "grid": [{"type": "copies", "count": 4}],
        "max_parallel": 2,
        "max_failures": 0,
        "priority": -3,
        "preemptible": True,
        "on_timeout": "requeue",
        "retries": 2,
        "retry_delay": 1,
        "on_lost": "fail",
        "estimate": 3600,
    }


def test_grids(load, tmp_path):
    (tmp_path / "in.txt").write_bytes("\ufeffa b\r\n\r\n$(é) \r\n".encode())
    groups = load("""
        defaults: {command: x}
        jobs:
          product: {grid: {lr: [1e-3, 1e-4], fold: 09..10}}
          rows: {grid: [{a: 1, b: 2}, {a: 3}], count: 2}
          mixed: {grid: {n: -1..0, model: [{width: 1, depth: 2}]}}
          lines: {grid: {f: {lines: in.txt}}}
    """).groups
    assert cells(groups["product"]) == [
        {"lr": lr, "fold": fold} for lr in ("1e-3", "1e-4") for fold in ("09", "10")
    ]
    assert cells(groups["rows"]) == [{"a": "1", "b": "2"}] * 2 + [{"a": "3"}] * 2
    assert cells(groups["mixed"]) == [{"n": n, "width": "1", "depth": "2"} for n in ("-1", "0")]
    assert cells(groups["lines"]) == [{"f": "a b"}, {"f": "$(é)"}]


def test_defaults_give_way_to_a_job_and_drop_what_does_not_apply(load):
    setup, work = load("""
        defaults: {command: x, needs: setup, env: {A: 1, B: 1}, memory: 1G, gpu_model: T4, max_parallel: 2}
        jobs:
          setup:
          work: {tasks: [y], env: {B: 2}, memory: ~, gpus: 1, count: 3}
    """).groups.values()
    assert (setup.needs, setup.shape, setup.max_parallel) == ([], Shape(memory_bytes=2**30), None)
    assert (work.needs, work.shape, work.max_parallel) == (["setup"], Shape(gpus=1, gpu_models=("T4",)), 2)
    assert (work.launch.env, work.launch.tasks[0].command) == ({"A": "1", "B": "2"}, "y")


def test_a_merge_may_override_a_key_and_set_changes_only_its_own_job(load):
    text = """
        x-base: &base {command: x, retries: 1, env: &env {A: 1}}
        jobs:
          a: {<<: *base, retries: 2}
          b.v2: {<<: *base}
    """
    spec = load(text, "b.v2.env.A=[1]", "jobs.a.grid.lr=[1e-3, 2]", "cpus=2", "project=p", "defaults.gpus=1")
    a, b = spec.groups.values()
    assert (a.retries, a.launch.env, cells(a)) == (2, {"A": "1"}, [{"lr": "1e-3"}, {"lr": "2"}])
    assert (b.retries, b.launch.env) == (1, {"A": "[1]"})
    assert (spec.project, a.shape, b.shape) == ("p", *[Shape(cpu_millis=2000, gpus=1)] * 2)


def test_pass_env_copies_matches_but_never_the_token_by_a_wildcard(monkeypatch):
    for name in ("HF_ONE", "HF_TWO", "ROTA_TOKEN"):
        monkeypatch.setenv(name, "here")
    defaults = {"command": "x", "pass_env": ["HF_[OT][NW][EO]", "ROTA_*"], "env": {"HF_TWO": "typed"}}
    draft = load_mapping({"defaults": defaults, "jobs": {"a": {}, "b": {"pass_env": []}}})
    assert [group.launch.env for group in draft.spec.groups.values()] == [
        {"HF_ONE": "here", "HF_TWO": "typed"},
        {"HF_TWO": "typed"},
    ]
    assert draft.warnings == ["pass_env: no variable here matches ROTA_*."]


def test_line_ends_marks_and_accents_change_nothing(load):
    text = (
        "jobs:\n  préparer:\n    command: |\n      echo é\n      echo b\n  b: {command: x, needs: préparer}\n"
    )
    clean = load(text).groups
    assert (
        load("\ufeff" + text.replace("\n", "\r\n")).groups == load(text.replace("\n", "\r")).groups == clean
    )
    assert load(text.replace("préparer", unicodedata.normalize("NFD", "préparer"))).groups == clean
    assert load(f"---\n{text}---\n").groups == clean
    assert clean["préparer"].launch.tasks[0].command == "echo é\necho b\n"


def test_python_values_become_text(tmp_path):
    job = {"command": ("cat", tmp_path), "grid": {"n": range(2), "on": [True]}, "cpus": 0.5, "retries": 2.0}
    group = load_mapping({"jobs": {"a": job}}).spec.groups["a"]
    assert group.launch.tasks[0].command == ["cat", str(tmp_path)]
    assert (cells(group)[1], group.shape.cpu_millis, group.retries) == ({"n": "1", "on": "true"}, 500, 2)


def test_a_million_in_a_grid_and_a_chain_of_50_000_written_out(load):
    assert load("jobs: {a: {command: x, grid: {i: 1..1000, j: 1..1000}}}").groups["a"].size == 1_000_000
    chain = "".join(f"  j{n}: {{command: x, needs: j{n + 1}}}\n" for n in range(49_999))
    assert len(load(f"jobs:\n{chain}  j49999: {{command: x}}").groups) == 50_000


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*/*.yaml")), ids=lambda path: path.name)
def test_the_examples_are_valid(path):
    assert load_file(path).spec.groups


def test_the_manual_lists_the_keys_that_the_code_has():
    page = (ROOT / "docs/experiment-file.md").read_text()
    assert markdown(EXPERIMENT_KEYS) in page and markdown(JOB_KEYS) in page, "see rota.specfile.reference"


SCALARS = st.sampled_from(
    [
        None,
        True,
        0,
        1,
        -1,
        0.25,
        2**70,
        float("nan"),
        "",
        "a",
        "2..4",
        "8G",
        "1h",
        "fail",
        "USR1",
        "/a",
        "\ud800",
        "\0",
    ]
) | st.text(max_size=5)
NAMES = st.sampled_from(["a", "name", "command", "count", "folders", "lines", "1.2"])
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.dictionaries(st.sampled_from(list(JOB_KEYS)), VALUES, max_size=2),
    st.dictionaries(st.sampled_from([*EXPERIMENT_KEYS, "submission"]), VALUES, max_size=1),
)
def test_any_document_is_refused_in_a_line_or_survives_the_journal(job, top):
    document = {"jobs": {"a": {"command": "x", **job}}, **top}
    for read in (lambda: from_json(json.dumps(document).encode()), lambda: load_mapping(document).spec):
        try:
            spec = read()
        except Invalid as error:
            assert b"\n" not in str(error).encode()
        else:
            assert codec.decode(codec.encode(spec), ExperimentSpec) == spec


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.sampled_from(
            [*"{}[]:,-?|>\"'#\n\t\\ a", "&a ", "*a", "<<: ", ": ", "!x ", "---", "\\ud800", "\\0"]
        )
    )
)
def test_any_text_is_refused_or_is_a_plain_document(pieces):
    try:
        document = read_document("".join(pieces))
    except Invalid as error:
        assert "\n" not in str(error)
    else:
        assert codec.parse(codec.encode(document)) == document
