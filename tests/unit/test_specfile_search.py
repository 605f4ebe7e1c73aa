"""The keys of a search, and a grid's steps and CSV files."""

import pytest

from rota.schemas.spec import grid
from rota.specfile import Invalid
from rota.specfile.files import load_mapping

SEARCH = {"command": "true", "search": {"x": "1..3"}, "trials": 4, "minimize": "loss"}
ROWS = [{"name": "a b", "batch_size": "010"}, {"name": "é, or not", "batch_size": ""}]


def rows_of(keys, folder=None):
    draft = load_mapping({"jobs": {"a": {"command": ["echo", "${name}"], "grid": keys}}}, folder)
    group = draft.spec.groups["a"]
    return [grid.params(group.grid, index) for index in range(group.size)], draft.warnings


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"search": {"x": {"uniform": [1, 1]}}}, "is empty"),
        ({"search": {"x": "8..2"}}, "is empty"),
        ({"search": {"x": []}}, "no values"),
        ({"search": {"x": {"log": [0, 1]}}}, "cannot reach 0"),
        ({"search": {"x": {"log": "0..8"}}}, "cannot reach 0"),
        ({"search": {"x": {"uniform": [0, "nan"]}}}, "not a number"),
        ({"search": {"x": {"uniform": [0, 1, 2]}}}, "two bounds"),
        ({"search": {"x": {"unifrom": [0, 1]}}}, "did you mean `uniform`"),
        ({"search": {"x": "0.1..0.5"}}, "uniform"),
        ({"grid": {"y": [1]}}, "both `search` and `grid`"),
        ({"count": 2}, "in place of `count`"),
        ({"minimize": None}, "`minimize` or `maximize`"),
        ({"maximize": "acc"}, "both `minimize` and `maximize`"),
        ({"trials": None}, "add `trials`"),
        ({"trials": 10_001}, "to 10,000"),
        ({"prune": {"pruner": "best"}}, "median or halving"),
        ({"search": None}, "no effect without `search`"),
        ({"search": None, "trials": None, "count": 100_001}, "can rank 100,000"),
    ],
)
def test_a_bad_search_is_refused_with_its_cause(keys, cause):
    with pytest.raises(Invalid, match=cause):
        load_mapping({"jobs": {"tune": SEARCH | keys}})


@pytest.mark.parametrize(
    ("jobs", "cause"),
    [
        ({"tune.best": {}}, "means the best job"),
        ({"a": {"needs": "tune.best"}}, "write `tune`"),
        ({"a": {"count": 2}, "b": {"needs": "a", "inputs": "a.best"}}, "no job is its best"),
    ],
)
def test_a_wrong_use_of_best_is_refused(jobs, cause):
    with pytest.raises(Invalid, match=cause):
        load_mapping({"defaults": {"command": "true"}, "jobs": {"tune": SEARCH} | jobs})


@pytest.mark.parametrize(
    ("typed", "values"), [("0..20..10", "0 10 20"), ("00..25..10", "00 10 20"), ("-2 .. 2 .. 3", "-2 1")]
)
def test_a_range_has_a_step(typed, values):
    assert rows_of({"name": typed}) == ([{"name": value} for value in values.split()], [])


@pytest.mark.parametrize("typed", ["0..9..0", "0..10..100", "0..9..-1", "0..1..0.1"])
def test_a_step_that_makes_no_sense_is_refused(typed):
    with pytest.raises(Invalid, match="range"):
        rows_of({"name": typed})


@pytest.mark.parametrize(
    "text",
    [
        'name,batch_size\na b,010\n"é, or not",\n',
        "\ufeffname;batch size\r\na b;010\r\né, or not;\r\n;\r\n",
        'sep=;\n"name";"batch-size";\n"a b";"010";\n"é, or not";"";',
        "\n name \tbatch_size\r a b \t010\r\ré, or not\t\r",
        'name, batch_size\na b, 010\n  \n "é, or not", \n',
    ],
)
def test_a_csv_file_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "rows.csv").write_bytes(text.encode())
    assert rows_of({"row": {"csv": "rows.csv"}}, tmp_path) == (ROWS, [])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no rows"),
        (b"name\n", "no rows"),
        (b"1,2\n3,4\n", "line 1: its first row must name the columns"),
        (b"name,name\n1,2\n", "twice"),
        (b"name,x\n1,2\n1,2,3\n", "line 3: this row has more cells"),
        (b"name,x\n1\n", "only 1 cell"),
        (b",name\n0,a\n", "without a name"),
        (b'name\n"a\nb\n', "never closed"),
        ("name\né\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_doubtful_csv_file_is_refused_with_its_line(tmp_path, data, cause):
    (tmp_path / "rows.csv").write_bytes(data)
    with pytest.raises(Invalid, match=cause):
        rows_of({"row": {"csv": "rows.csv"}}, tmp_path)
