"""What each type of fact declares that it is about, and the gateway's index and filters that follow from it."""

from itertools import product

import pytest

from rota.api.queries.events import Search
from rota.api.stores.history import Filter
from rota.api.stores.pages import OpenPage
from rota.projections import subjects
from rota.projections.subjects import KINDS
from rota.schemas.base.ids import Ref
from rota.schemas.journal import facts
from tests.unit.test_cloudevents import everything

UNDECLARED = {
    (facts.InputRejected, "job"),  # the text is the node's, and may name no job
    (facts.AttemptPlaced, "group"),  # its `job` is more exact
    (facts.JobViewed, "project"),  # it is the experiment's
}


@pytest.fixture(scope="module")
def history():
    return everything()


@pytest.mark.parametrize("subject", ["experiment", "job", "group", "indices", "node", "ranks", "project"])
def test_a_fact_with_a_field_that_names_a_subject_declares_it(subject):
    silent = {
        (kind, subject)
        for kind in KINDS
        if subject in kind.__struct_fields__ and not getattr(kind, f"about_{subject}")
    }
    assert silent == {each for each in UNDECLARED if each[1] == subject}


def test_only_the_timeline_seals_and_the_state_of_nodes_are_public():
    tags = {kind.__struct_config__.tag.partition(".")[0] for kind in KINDS if kind.public}
    assert tags == {"timeline", "journal", "node", "maintenance"}


def test_the_index_never_rules_out_a_page_that_the_filter_would_match(history):
    assert {type(fact) for fact in history} == set(KINDS)
    refs = map(Ref.parse, ["1", "1/train", "1/train.0", "1/train.2", "1/gang", "3/main", "5/brief.2"])
    searches = [Search(Filter(), ref, None) for ref in refs] + [
        Search(Filter(**{name: value}), None, None)
        for name, value in [("node", "n1"), ("node", "n2"), ("user", "root"), ("project", "vision")]
    ]
    matched = set()
    for fact, search in product(history, searches):
        page = OpenPage(1)
        page.add([fact])
        page.page.owners.update(dict.fromkeys(page.unowned(), ("ada", "default")))
        if search.matches(fact, page.page.owners.get(subjects.experiment_of(fact))):
            keys = set(page.row()[3].split())
            assert all(keys.intersection(any_of) for any_of in search.keys), (fact, search.keys)
            matched.add(search)
    assert len(matched) >= len(searches) - 1
