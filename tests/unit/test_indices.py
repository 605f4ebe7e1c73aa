from itertools import takewhile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.schemas.base.indices import Indices

spans = st.tuples(st.integers(0, 20), st.integers(1, 5)).map(lambda pair: (pair[0], sum(pair)))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.tuples(st.booleans(), spans)), spans)
def test_ranges_behave_as_a_set_does(changes, window):
    indices, model = Indices(), set()
    for adding, (start, stop) in changes:
        span = set(range(start, stop))
        if not adding:
            run = set(takewhile(model.__contains__, range(start, stop)))
            assert indices.take(start, stop) == len(run)
            model -= run
        elif span.isdisjoint(model):
            indices.add(start, stop)
            model |= span
        else:
            with pytest.raises(ValueError, match="in the set"):
                indices.add(start, stop)
        assert list(indices) == sorted(model)
        assert len(indices) == len(model)
        assert indices.bounds == sorted(set(indices.bounds))
    assert {index for span in indices.within(*window) for index in range(*span)} == model & set(
        range(*window)
    )
