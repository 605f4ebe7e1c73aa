"""MLComp's files as Rota experiments."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from rota.cli.work.convert import convert
from rota.schemas.spec import grid
from rota.specfile import Invalid
from rota.specfile.files import load_file


@pytest.fixture
def load(tmp_path):
    def load(executors, flags=(), **top):
        path = tmp_path / "dag.yml"
        path.write_text(yaml.safe_dump({"executors": executors} | top, sort_keys=False))
        return load_file(path, executors=flags)

    return load


def bash(command="true", **keys):
    return {"type": "bash", "command": command} | keys


def output_of(group, folder, index=0):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env |= group.launch.env | grid.params(group.grid, index)
    command = group.launch.tasks[0].command
    argv = ["bash", "-c", command] if isinstance(command, str) else command
    return subprocess.run(argv, env=env, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_keys_stand_in_a_command_wherever_they_are_and_are_never_run(load, tmp_path):
    command = """echo $text 'is $text' "it's $n" model_$n_best $gpu && echo $args_config"""
    job = bash(command, text="$(touch made); x", gpu=1, args={"config": "a.yml"}, grid=[{"n": "3-4"}])
    group = load({"a": job}).spec.groups["a"]
    assert (
        output_of(group, tmp_path, 1) == "$(touch made); x is $(touch made); x it's 4 model_4_best 1\na.yml\n"
    )
    assert not (tmp_path / "made").exists()


def test_click_calls_the_command_with_the_other_keys_as_options(load, tmp_path):
    (tmp_path / "main.py").write_text(
        "import click\n"
        "@click.command()\n"
        "@click.option('--batch-size', type=int)\n"
        "@click.option('--lr', type=float)\n"
        "@click.option('--tag', multiple=True)\n"
        "def work(batch_size, lr, tag): print(batch_size + 1, lr, tag)\n"
    )
    job = {"type": "click", "module": "main", "command": "work", "batch_size": 8, "tag": ["a", "b"]}
    group = load({"a": job | {"grid": [{"lr": [0.5, 0.25]}]}}).spec.groups["a"]
    assert output_of(group, tmp_path, 1) == "9 0.25 ('a', 'b')\n"


def test_axes_multiply_and_rows_vary_together(load):
    axes = [{"size": [20, 40]}, [{"workers": 2, "lr": 0.01}, {"workers": 3, "lr": 0.1}], {"fold": "0-4"}]
    group = load({"a": bash(grid=axes)}).spec.groups["a"]
    assert group.size == 20
    assert grid.params(group.grid, 19) == {"size": "40", "workers": "3", "lr": "0.1", "fold": "4"}


def test_the_files_own_grid_copies_the_graph_for_each_cell(load):
    groups = load({"a": bash(), "b": bash(depends="a")}, grid=[{"fold": "0-1"}]).spec.groups
    assert {name: (group.needs, group.launch.env) for name, group in groups.items()} == {
        "a-0": ([], {"fold": "0"}),
        "b-0": (["a-0"], {"fold": "0"}),
        "a-1": ([], {"fold": "1"}),
        "b-1": (["a-1"], {"fold": "1"}),
    }


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"gpu": 1}, (1, None, 1, None, "pack")),
        ({"gpu": "2-4"}, (1, None, 2, 4, "one_node")),
        ({"gpu": 2, "single_node": False}, (1, None, 2, None, "pack")),
        ({"gpu": "2-4", "distr": False}, (2, 4, 1, None, "pack")),
    ],
)
def test_gpus_become_ranks_unless_distr_is_off(load, keys, expected):
    shape = load({"a": bash(**keys)}).spec.groups["a"].shape
    assert (shape.gpus, shape.max_gpus, shape.ranks, shape.max_ranks, shape.placement) == expected


def test_info_pins_pools_and_ships(load, tmp_path):
    (tmp_path / "src").mkdir()
    info = {
        "name": "x",
        "project": "p",
        "expdir": "src",
        "computer": "big",
        "docker_img": "torch",
        "layout": "y",
    }
    draft = load({"a": bash(computer="small", memory=1.5, cpu=2)}, info=info)
    shape = draft.spec.groups["a"].shape
    assert (shape.node, shape.labels) == ("big", (("pool", "torch"),))
    assert (shape.cpu_millis, shape.memory_bytes) == (2000, 1536 << 20)
    assert (draft.code, draft.ignore_files) == (tmp_path / "src", (".ignore",))
    assert draft.spec.workspace.sync.folders == ["data", "models"]
    assert any("info.layout" in warning for warning in draft.warnings)


def test_a_plug_in_needs_its_flag(load, tmp_path):
    executors = {"a": {"type": "Catalyst", "args": {"config": "c.yml"}}, "b": {"type": "split"}}
    with pytest.raises(Invalid, match="--executor Catalyst=COMMAND --executor split=COMMAND"):
        load(executors)
    group = load(executors, ["catalyst=echo $args_config", "split=true"]).spec.groups["a"]
    assert output_of(group, tmp_path) == "c.yml\n"


@pytest.mark.parametrize(
    ("executors", "words"),
    [
        ({"train": bash(), "b": bash(depends="trian")}, "did you mean `train`"),
        ({"a": bash(depends="b"), "b": bash(depends="a")}, "cycle"),
        ({"a": bash(gpu="4-2")}, "line 5: executors.a.gpu"),
        ({"a": bash(memory="8G")}, "gigabytes"),
        ({"a": bash(grid=[{"gpu": [1, 2]}])}, "share their `gpu`"),
        ({"a": bash(grid=[{"_folder": "configs"}])}, "_folder"),
        ({"a": {"command": "ls"}}, "executors.a.type"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(load, executors, words):
    with pytest.raises(Invalid) as refusal:
        load(executors)
    assert words in str(refusal.value)


def test_a_converted_file_is_the_same_experiment(load, tmp_path):
    executors = {
        "a": bash("echo 'é: $v' # x", grid=[{"v": ["010", "no", ""]}]),
        "b": bash(depends="a", gpu="2-4"),
    }
    original = load(executors, info={"name": "x"})
    converted = tmp_path / "experiment.yaml"
    converted.write_text(
        CliRunner().invoke(convert, [str(tmp_path / "dag.yml")], catch_exceptions=False).stdout
    )
    again = load_file(converted)
    assert (again.spec.groups, again.code, again.spec.tags) == (original.spec.groups, original.code, {})
