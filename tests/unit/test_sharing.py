"""What many jobs have in common is stored once, and comes back whole."""

import pytest
from msgspec.structs import replace

from rota import specfile
from rota.projections.live import snapshot
from rota.projections.live.archive import archive, recall
from rota.schemas.base import codec
from rota.schemas.journal import facts
from rota.schemas.messages import commands
from rota.schemas.spec import sharing
from rota.schemas.spec.archive import Archive
from rota.schemas.spec.experiment import ExperimentSpec
from tests.support.core import Core

JOBS = 60
NAMES = [f"name{number}" for number in range(100)]
MANY = dict.fromkeys(NAMES, "v" * 200)
CASES = {
    "one large variable": ({"env": {"BIG": "x" * 20_000}}, {}),
    "many variables, and one of the job's own": ({"env": MANY}, {"env": {"OWN": "@"}}),
    "one variable replaced": ({"env": MANY}, {"env": {"name@": "own"}}),
    "a command": ({"command": "x" * 20_000}, {}),
    "a list as the setup": ({"setup": ["x" * 200] * 100}, {}),
    "a string as the setup": ({"setup": "x" * 20_000}, {}),
    "labels": ({"labels": MANY}, {"labels": {"name@x": "own"}}),
    "excluded nodes": ({"exclude": [name + end * 90 for name in NAMES for end in "xy"]}, {}),
    "a grid, and a count": ({"grid": {"x": [name + "x" * 200 for name in NAMES]}}, {"count": "1@"}),
    "a search, and a seed": (
        {"search": {"x": [name + "x" * 200 for name in NAMES]}, "trials": 2, "minimize": "loss"},
        {"seed": "@"},
    ),
}


def document(defaults, own):
    jobs = {f"j{n}": codec.parse(codec.encode(own).replace(b"@", b"%d" % n)) for n in range(JOBS)}
    return codec.encode({"defaults": {"command": "true"} | defaults, "jobs": jobs})


def plain(spec):
    return {name: replace(group, shared={}) for name, group in spec.groups.items()}


@pytest.mark.parametrize(("defaults", "own"), CASES.values(), ids=CASES)
def test_the_journal_grows_by_about_what_was_sent(defaults, own):
    sent, core = document(defaults, own), Core()
    spec = specfile.from_json(sent)
    action = commands.submission(sharing.share(spec))
    assert core.command(codec.decode(codec.encode(action), commands.Action)).status == "done"

    (fact,) = core.facts_of(facts.ExperimentSubmitted)
    assert len(codec.encode(spec)) > 20 * len(sent)
    assert len(codec.encode(fact)) < 2 * len(sent) + 200 * JOBS
    assert plain(core.state.experiments[1].spec) == spec.groups
    assert plain(snapshot.load(snapshot.dump(core.state)).experiments[1].spec) == spec.groups

    core.act(commands.Cancel, 1)
    stored = codec.encode(archive(core.state.experiments[1]))
    assert len(stored) < 2 * len(sent) + 400 * JOBS
    assert plain(recall(codec.decode(stored, Archive)).spec) == spec.groups


def test_a_node_is_sent_the_whole_value_and_memory_holds_it_once():
    core = Core()
    core.add_node("n1")
    core.command(commands.submission(sharing.share(specfile.from_json(document({"env": MANY}, {})))))
    assert core.start_order("1/j1").launch.env == MANY
    assert len({id(group.spec.launch.env) for group in core.state.experiments[1].groups.values()}) == 1


def test_a_rerun_shares_an_expanded_spec_again():
    spec = specfile.from_json(document({"env": MANY}, {"env": {"OWN": "@"}}))
    again = sharing.share(sharing.expand(sharing.share(spec)))
    assert plain(sharing.expand(codec.decode(codec.encode(again), ExperimentSpec))) == spec.groups


def test_a_small_experiment_is_stored_as_an_older_scheduler_reads_it():
    spec = specfile.from_json(document({"env": {"A": "b"}}, {}))
    assert commands.submission(sharing.share(spec)) == commands.Submit(spec)
