"""The keys `inputs` and `persist`."""

import pytest

from rota.schemas.base import codec
from rota.schemas.spec.experiment import Input
from rota.specfile import Invalid, from_json

UPSTREAM = {"prepare": {}, "fit": {"needs": "prepare", "count": 3}, "apart": {}}


def load(top=None, **keys):
    jobs = {
        name: {"command": "true"} | job for name, job in (UPSTREAM | {"j": {"needs": "fit", **keys}}).items()
    }
    return from_json(codec.encode({"jobs": jobs} | (top or {}))).groups


@pytest.mark.parametrize(
    ("given", "inputs", "takes_all"),
    [
        (None, None, True),
        ([], [], False),
        ("prepare", [Input("prepare")], False),
        ("prepare, fit.2/", [Input("prepare"), Input("fit.2")], False),
        (["./fit/logs/*.json"], [Input("fit", "logs/*.json")], False),
        ("41/prepare", [Input("prepare", "", 41)], True),
        (["41/fit.0/*.pt", "prepare"], [Input("fit.0", "*.pt", 41), Input("prepare")], False),
    ],
)
def test_inputs(given, inputs, takes_all):
    job = load(inputs=given)["j"]
    assert (job.inputs, job.takes_all_needs) == (inputs, takes_all)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("apart", "add it to `needs`"),
        ("j", "add it to `needs`"),
        ("prepar", "did you mean `prepare`"),
        ("fit.3", "the last is fit.2"),
        ("41", "like 41/prepare"),
        ("/data/x", "does not name a job"),
        ("fit/../apart", "does not name a job"),
        ("fit\\*.json", "write it like fit/"),
        ("fit/${lr}.json", "write it like fit/"),
        ("*.json", "cannot be a name"),
        ([f"fit/{number}" for number in range(101)], "name fewer"),
    ],
)
def test_bad_inputs_are_refused_with_the_fix(given, message):
    with pytest.raises(Invalid, match=message):
        load(inputs=given)


def test_inputs_under_defaults_apply_to_the_jobs_that_need_them():
    groups = load({"defaults": {"inputs": "prepare"}})
    assert [bool(group.inputs) for group in groups.values()] == [False, True, False, True]


def test_persist():
    given = [None, "false", True, "Yes", "10m", "0:00:30"]
    assert [load(persist=each)["j"].launch.persist for each in given] == [None, None, 0, 0, 600, 30]
    groups = load({"persist": "1h"}, persist=False)
    assert (groups["fit"].launch.persist, groups["j"].launch.persist) == (3600, None)
    for bad, message in (("often", "such as 10m"), ("10", "such as 10m"), ("0.1s", "at least 1s")):
        with pytest.raises(Invalid, match=message):
            load(persist=bad)
