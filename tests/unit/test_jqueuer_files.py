"""JQueuer's files as Rota experiments."""

import json

import pytest

from rota.specfile import Invalid
from rota.specfile.files import load_file

LISTED = """{
  "container_name": "solver", "single_task_duration": 2, "experiment_deadline": "70#m", "command": ["run"],
  "jobs": [
    {"id": "a", "command": [], "data": ["of a"], "params": [],
     "tasks": [{"id": "t0", "command": ["first"], "data": [1e-3, "two words"]},
               {"id": "t1"},
               {"id": "t2", "data": []},]},
    {"id": "b", "command": ["own"], "tasks": {"id": "t0", "count": 2}},
  ],
}"""
OLDER = {
    "image_url": "busybox",
    "reserve_cpu": "0.2",
    "reserve_memory": "200mb",
    "replica_min": "1",
    "replica_max": "3",
    "command": ["echo"],
    "jobs": {"id": "cell", "count": 4, "data": ["x"], "tasks": {"id": "step", "count": 1}},
}


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "experiment.json"
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return load_file(path)

    return load


def test_each_task_gets_its_own_argv_and_inherits_only_what_it_lacks(load):
    spec = load(LISTED).spec
    a, b = spec.groups.values()
    assert [task.command for task in a.launch.tasks] == [
        ["first", "1e-3", "two words"],
        ["run", "of a"],
        ["run"],
    ]
    assert [(task.command, task.count) for task in b.launch.tasks] == [(["own"], 2)]
    assert (spec.deadline, a.estimate, b.estimate) == (4200, 6, 4)
    assert (a.shape.container, a.retries, a.retry_delay) == ("solver", 3, 10)


@pytest.mark.parametrize(
    "retyped",
    [
        LISTED.replace('"', "'"),
        "\ufeff" + LISTED.replace("\n", "\r\n"),
        "  " + LISTED.replace('"params": [],', '"params": None,  # unused'),
        LISTED.replace('"params": []', '"params": null'),
    ],
)
def test_a_file_as_people_type_it_gives_the_same_jobs(load, retyped):
    assert load(retyped).spec.groups == load(LISTED).spec.groups


def test_the_older_dialect_runs_an_image_and_names_what_it_cannot_honour(load):
    draft = load(OLDER | {"colour": "red"})
    cell = draft.spec.groups["cell"]
    assert (cell.size, cell.max_parallel, cell.launch.image) == (4, 3, "busybox")
    assert (cell.shape.cpu_millis, cell.shape.memory_bytes) == (200, 200 << 20)
    assert [(task.name, task.command) for task in cell.launch.tasks] == [("step_0", ["echo", "x"])]
    assert draft.spec.deadline is None
    for key in ("replica_min", "colour"):
        assert any(key in warning for warning in draft.warnings)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (LISTED.replace('"70#m"', '"70#x"'), "line 2: experiment_deadline"),
        (LISTED.replace('"id": "b"', '"id": "a"'), "two jobs have the id"),
        (
            LISTED.replace('"command": ["run"],', "").replace('"of a"', ""),
            "jobs[0].tasks[1]: this task has no",
        ),
        (LISTED.replace('"params": []', '"data": []'), "twice"),
        (OLDER | {"image_url": ""}, "add `container_name` or `image_url`"),
        (OLDER | {"jobs": []}, "there are no jobs"),
        (OLDER | {"reserve_memory": "200"}, "reserve_memory"),
        ('{"container_name": "x", "jobs": ' + "[" * 5000 + "]" * 5000 + ",}", "nested"),
    ],
    ids=range(8),
)
def test_a_wrong_file_is_refused_with_the_cause(load, content, words):
    with pytest.raises(Invalid) as refusal:
        load(content)
    assert words in str(refusal.value)


def test_reading_a_file_runs_none_of_it(load, tmp_path):
    with pytest.raises(Invalid, match="only texts, numbers"):
        load(f"{{'container_name': open({str(tmp_path / 'made')!r}, 'w').name, 'jobs': []}}")
    assert not (tmp_path / "made").exists()
