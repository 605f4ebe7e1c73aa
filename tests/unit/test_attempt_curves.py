"""The curves of one attempt, read from a series database."""

from contextlib import closing

import pytest

from rota.api.readers.attempt_curves import Wanted, read_file
from rota.api.readers.series import MAX_CURVE_POINTS
from rota.api.stores.series import Report, SeriesStore
from rota.schemas.messages.samples import MetricPoint


def report(attempt, steps, rank=0, name="loss"):
    return Report(attempt, rank, None, [MetricPoint(name, 100 * attempt + rank, step) for step in steps])


@pytest.fixture
def read(tmp_path):
    def stored_and_read(reports, attempt, **more):
        path = tmp_path / f"series-{len(list(tmp_path.iterdir()))}"
        with closing(SeriesStore.writing(path)) as series:
            for time, each in enumerate(reports, 1):
                series.add_report(time, "node", "1/main", each)
            series.commit()
        curves = read_file(path, Wanted("1/main", attempt, **more))
        return {name: [(each.step, each.value) for each in points] for name, points in curves.items()}

    return stored_and_read


def test_an_attempt_inherits_only_the_steps_before_its_first(read):
    reports = [report(1, [1, 2, 3]), report(1, [1], name="only_first"), report(2, [3, 4]), report(3, [4])]
    assert read(reports, 2) == {"loss": [(1, 100), (2, 100), (3, 200), (4, 200)]}
    assert read(reports, None) == {"loss": [(1, 100), (2, 100), (3, 200), (4, 300)]}
    assert read(reports, None, until=1) == {"loss": [(1, 100), (2, 100), (3, 100)]}
    assert read(reports, 4) == {}
    assert read([report(1, [None]), report(2, [None])], 2) == {"loss": [(None, 200)]}


def test_a_short_attempt_after_a_long_one_keeps_every_point(read):
    points = read([report(1, range(50_000)), report(2, range(50_000, 50_010))], 2)["loss"]
    assert [step for step, value in points if value == 200] == list(range(50_000, 50_010))
    assert len(points) <= 2 * MAX_CURVE_POINTS


def test_the_lowest_rank_is_drawn_and_nan_ends_its_curve(read):
    diverged = Report(1, 0, None, [], ["loss"])
    assert read([report(1, [1], 1), report(1, [1]), report(1, [2], 1), diverged], 1) == {
        "loss": [(1, 100), (None, None)]
    }
