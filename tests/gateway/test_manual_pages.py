"""The manual's pages on the gateway run as they are written."""

import pytest

from tests.support.docs import run_page


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("api.md", ['"state":"succeeded"', "hello, api\n"]),
        ("audit.md", ["attempt.placed", "blocked", "no violations", "The seal holds"]),
        ("live.md", ["step 3", "ended: succeeded", "nodes: ['node']", "[('node', "]),
    ],
)
def test_the_page_runs(cluster, page, printed):
    output = run_page(cluster, page)
    assert [text for text in printed if text not in output] == []
