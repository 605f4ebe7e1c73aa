"""Files that are pasted into a browser, and files that are written from an experiment."""

import pytest

from rota.schemas.base import codec
from rota.specfile import Invalid, from_document, pasted, writing
from rota.specfile.document import from_python

FULL = {
    "command": ["echo", "a b"],
    "gpus": 0.5,
    "cpus": 1.5,
    "memory": "1500M",
    "time_limit": "90m",
    "retry_delay": "1.5s",
    "grid": {"seed": "01..12", "pair": [{"a": 1, "b": 2}], "text": ["1..2", "no"]},
    "count": 2,
    "env": {"ON": "no"},
    "node": ["a", "b"],
    "labels": {"rack": "1"},
    "persist": "10m",
    "image": "python",
    "shm_size": "1G",
    "minimize": "loss",
}


def spec_of(**jobs):
    """A spec as it is read back from the journal."""
    spec = from_document(from_python({"deadline": "2h", "jobs": jobs}))
    return codec.decode(codec.encode(spec), type(spec))


def test_a_written_file_gives_the_same_experiment():
    tasks = [{"name": "step", "command": "true", "count": 2}]
    spec = spec_of(fit=FULL, gang={"tasks": tasks, "needs": "fit", "gpus": "2..4", "ranks": "2..3"})
    assert list(writing.differences(spec, pasted.load_text(writing.text_of(spec), spec).spec)) == []


def test_what_a_written_file_leaves_out_is_named():
    spec = spec_of(tune={"command": "true", "search": {"lr": [1, 2]}, "trials": 3, "minimize": "loss"})
    assert list(writing.differences(spec, pasted.load_text(writing.text_of(spec), spec).spec)) == [
        "tune: search"
    ]


def test_no_variable_or_file_of_the_reading_machine_is_used(monkeypatch, tmp_path):
    monkeypatch.setenv("PRIVATE", "hush")
    (tmp_path / "values").write_text("hush\n")
    base = spec_of(main={"command": "true", "env": {"KEPT": "1"}})
    draft = pasted.load_text("jobs: {main: {command: 'true', pass_env: '*'}}", base)
    assert draft.spec.groups["main"].launch.env == {"KEPT": "1"}
    assert draft.spec.workspace.process_env == {}
    for kind in ("lines", "csv"):
        text = f"jobs: {{main: {{command: 'true'}}}}\ndefaults:\n  grid: {{x: {{{kind}: {tmp_path}/values}}}}"
        with pytest.raises(Invalid, match=r"line 3: defaults\.grid\.x: a browser cannot read that file"):
            pasted.load_text(text, base)
