"""Which jobs may be prefetched."""

from operator import attrgetter

import pytest
from msgspec import defstruct

from rota import specfile
from rota.scheduler.lifecycle import prefetchable
from rota.scheduler.lifecycle.prefetchable import compile_allow_list, is_prefetchable
from rota.schemas.base import codec
from rota.schemas.spec.experiment import GroupSpec, Launch, Shape


def spec_of(keys):
    jobs = {"first": {"command": "true"}, "job": {"command": "true"} | keys}
    return specfile.from_json(codec.encode({"jobs": jobs})).groups["job"]


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"count": 9, "cpus": 2, "memory": "1G", "priority": 3, "retries": 2, "retry_delay": "1s"},
        {"needs": "first", "when": "always", "after": "41", "estimate": "1s"},
        {"time_limit": "1m", "on_timeout": "requeue", "grace": "1s", "env": {"A": "b"}, "workdir": "/tmp"},
        {"node": "n1", "setup": "true", "persist": True},
    ],
    ids=str,
)
def test_keys_that_need_no_decision_at_the_start_are_prefetched(keys):
    assert is_prefetchable(spec_of(keys))


@pytest.mark.parametrize(
    "keys",
    [
        {"gpus": 1},
        {"gpus": 0.5},
        {"ranks": 2},
        {"ports": ["http"]},
        {"image": "busybox"},
        {"count": 9, "max_parallel": 2},
        {"count": 9, "max_failures": 0},
        {"preemptible": True},
        {"on_lost": "fail"},
    ],
    ids=str,
)
def test_keys_that_need_one_are_not(keys):
    assert not is_prefetchable(spec_of(keys))


def test_a_range_is_prefetched_only_if_it_leaves_no_choice():
    assert is_prefetchable(GroupSpec(Launch([]), Shape(max_ranks=1, max_gpus=0)))
    assert not is_prefetchable(GroupSpec(Launch([]), Shape(max_ranks=2)))
    assert not is_prefetchable(GroupSpec(Launch([]), Shape(max_gpus=1)))


@pytest.mark.parametrize(("default", "other"), [(None, 0), (False, True), ([], ["matlab"])])
@pytest.mark.parametrize("path", ["new", "launch.new", "shape.new"])
def test_a_job_that_uses_a_new_field_is_not_prefetched_until_the_field_is_listed(
    path, default, other, monkeypatch
):
    new = [("new", object, default)]
    launch = defstruct("NewLaunch", new, bases=(Launch,))
    shape = defstruct("NewShape", new, bases=(Shape,))
    group = defstruct("NewGroupSpec", [("launch", launch), ("shape", shape, None), *new], bases=(GroupSpec,))

    def using(used):
        value = {used: {"new": other}}.get
        parts = launch([], **value("launch.new", {})), shape(**value("shape.new", {}))
        return group(*parts, **value("new", {}))

    unlisted = compile_allow_list(group)
    assert unlisted(using(None))
    assert not unlisted(using(path))
    monkeypatch.setitem(prefetchable.ALLOWED, path, prefetchable.ANY_VALUE)
    assert compile_allow_list(group)(using(path))


def test_the_list_names_only_fields_that_exist():
    attrgetter(*prefetchable.ALLOWED)(GroupSpec(Launch([])))
