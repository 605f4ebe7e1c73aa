"""The audit does not depend on where batches end. The first release's restore ended them inside decisions."""

import itertools

import pytest

from rota.projections import audit
from rota.projections.apply import apply
from rota.projections.journal import Acceptor
from rota.projections.live import invariants
from rota.projections.live.state import State
from rota.schemas.journal import facts
from tests.simulation.world import ShortJobWorld, World, run
from tests.support.core import Core


@pytest.fixture(autouse=True)
def check_at_every_chance(monkeypatch):
    monkeypatch.setattr(audit, "MIN_FACTS_BETWEEN_CHECKS", 1)
    monkeypatch.setattr(audit, "CHECK_SPACING", 0)


def audited_fact_by_fact(history):
    auditor = audit.Auditor()
    for fact in history:
        auditor.observe([fact])
    auditor.finish()
    return auditor.violations


@pytest.mark.parametrize("kind", [World, ShortJobWorld])
def test_a_history_that_is_cut_after_every_fact_has_a_clean_audit(kind):
    acceptor, records = Acceptor(), run(1, seconds=100, kind=kind).journal
    history = list(itertools.chain.from_iterable(itertools.starmap(acceptor.read, enumerate(records))))
    state, cuts_inside_decisions = State(), 0
    for fact in history:
        apply(state, fact)
        cuts_inside_decisions += any(invariants.violations(state))
    assert cuts_inside_decisions > 10
    assert audited_fact_by_fact(history) == []


def test_a_decision_that_was_left_unfinished_is_found_although_a_later_fact_finishes_it():
    core = Core()
    core.add_node("n1")
    core.submit({"main": {}})
    core.end("1/main")
    cut = core.facts.index(core.facts_of(facts.JobEnded)[0])
    for fact in core.facts[cut:]:
        fact.at += 1
    assert audited_fact_by_fact(core.facts) == [
        f"After fact {cut}: 1/main has a placed job without an attempt"
    ]
