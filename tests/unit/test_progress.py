"""`rota.metric`, `rota.progress`, and the agent's reading of the file that they write."""

import os
from decimal import Decimal

import pytest

import rota
from rota.agents.samplers.job_metrics import MAX_READ_BYTES, Progress, thin
from rota.schemas.base import codec
from rota.schemas.messages.reports import MAX_METRICS
from rota.schemas.messages.samples import MetricPoint


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("ROTA_METRICS_FILE", str(tmp_path / "metrics"))
    return tmp_path / "metrics"


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def test_what_a_job_reports_is_read_once(path):
    progress = Progress()
    rota.metric("loss", Decimal("0.5"), step=10)
    rota.progress(3, 4)
    assert (progress.read(path), progress.ratio) == ([MetricPoint("loss", 0.5, 10)], 0.75)
    rota.metric("loss", 0.25)
    rota.progress(0, 0)
    assert (progress.read(path), progress.ratio) == ([MetricPoint("loss", 0.25)], 1)
    assert (progress.read(path), progress.metrics) == ([], {"loss": 0.25})


def test_reporting_does_nothing_outside_a_job_and_survives_a_full_disk(path, monkeypatch):
    monkeypatch.setenv("ROTA_METRICS_FILE", "/dev/full")
    rota.metric("loss", 1)
    monkeypatch.delenv("ROTA_METRICS_FILE")
    rota.progress(1, 2)
    assert not path.exists()


@pytest.mark.parametrize(
    "bad",
    [
        b"loss: 3",
        b"[1]",
        b"\xff\xfe",
        b"[" * 50_000,
        b"x" * 100_000,
        b'{"a": "text", "b": null, "c": true, "d": [1], "": 1, "\\ud800": 1, "\\u001b[2J": 1}',
        b'{"a": NaN, "b": -Infinity, "c": 1e999, "progress": NaN, "d": ' + b"9" * 5000 + b"}",
    ],
    ids=lambda bad: repr(bad[:10]),
)
def test_a_bad_line_costs_only_itself(path, bad):
    append(path, b'\xef\xbb\xbf{"first": 1}\r\n' + bad + b'\n\n{"last": 2, "step": 1e300}\n')
    progress = Progress()
    assert progress.read(path) == [MetricPoint("first", 1), MetricPoint("last", 2)]
    assert codec.decode(codec.encode(progress), Progress) == progress


def test_nested_keys_are_joined_with_slashes(path):
    append(path, b'{"val": {"loss": 0.5, "top": {"1": 0.9}, "step": 2}, "step": 7, "none": {}}\n')
    progress = Progress()
    assert progress.read(path) == [
        MetricPoint("val/loss", 0.5, 7),
        MetricPoint("val/top/1", 0.9, 7),
        MetricPoint("val/step", 2, 7),
    ]
    assert progress.warning == ""


def test_what_is_dropped_is_counted_and_explained_across_reads_and_restarts(path):
    append(path, b'{"loss": 1, "step": null}\n\nloss: 3\n')
    progress = Progress()
    progress.read(path)
    progress = codec.decode(codec.encode(progress), Progress)
    deep = b'{"a":' * 200 + b"1" + b"}" * 200
    append(path, b'[1, 2]\n{\'loss\': 2}\n{"val": {"f1": [1]}, "x": "a", "loss": NaN}\n' + deep + b"\n")
    progress.read(path, last=True)
    assert {cause: (each.count, each.first) for cause, each in progress.dropped.items()} == {
        "not_json": (2, "line 3"),
        "not_object": (1, "line 4"),
        "not_number": (2, "'val/f1'"),
        "not_finite": (1, "'loss'"),
        "bad_name": (1, "line 7"),
    }
    assert "2 lines not in JSON" in progress.warning and "(first: 'val/f1')" in progress.warning


def test_quoted_numbers_and_a_trailing_comma_are_read_as_meant(path):
    append(path, b'{"loss": "1e-3", "step": "7", "version": "1.2.3"},\n')
    assert Progress().read(path) == [MetricPoint("loss", 0.001, 7)]


def test_a_loss_that_becomes_nan_is_unknown_and_its_neighbours_are_kept(path):
    append(path, b'{"loss": 0.1}\n{"loss": NaN, "accuracy": 0.5}\n')
    progress = Progress()
    progress.read(path)
    assert progress.metrics == {"accuracy": 0.5}


def test_half_a_line_waits_for_its_end_or_for_the_jobs(path):
    progress = Progress()
    append(path, b'{"loss": 0.')
    assert progress.read(path) == []
    append(path, b'5}\n{"loss": 0.25}')
    assert progress.read(path) == [MetricPoint("loss", 0.5)]
    assert progress.read(path, last=True) == [MetricPoint("loss", 0.25)]


@pytest.mark.parametrize("after", ['{"progress": 0.75}', '{"progress": 0.5}', '{"progress": 0.875}'])
def test_a_file_that_is_written_anew_is_read_from_its_start(path, after):
    progress = Progress()
    path.write_text('{"progress": 0.25}\n')
    progress.read(path)
    path.write_text(after + "\n")
    progress.read(path)
    assert progress.ratio == codec.parse(after)["progress"]


def test_the_last_value_of_every_name_survives_a_burst(path):
    lines = [f'{{"loss": {step}}}\n' for step in range(40_000)]
    lines.insert(20_000, '{"accuracy": 0.9}\n')
    path.write_text("".join(lines))
    progress = Progress()
    progress.read(path, last=True)
    assert progress.metrics == {"loss": 39_999, "accuracy": 0.9}


def test_of_a_flood_the_start_and_the_end_are_read(path):
    append(path, b'{"first": 1}\n')
    os.truncate(path, 1000 * MAX_READ_BYTES)
    append(path, b'\n{"last": 2}\n')
    progress = Progress()
    assert [point.name for point in progress.read(path)] == ["first", "last"]
    assert progress.dropped["flood"].count == path.stat().st_size - len('{"first": 1}\n{"last": 2}\n')


def test_names_are_limited(path):
    path.write_text("".join(f'{{"name{number}": 1}}\n' for number in range(1000)) + '{"name0": 2}\n')
    progress = Progress()
    progress.read(path)
    assert (len(progress.metrics), progress.metrics["name0"]) == (MAX_METRICS, 2)
    assert "744 values past the limit of 256 names (first: 'name256')" in progress.warning


def test_a_link_a_pipe_or_a_folder_is_not_read(tmp_path):
    (tmp_path / "other").write_text('{"secret": 1}\n')
    (tmp_path / "link").symlink_to("other")
    os.mkfifo(tmp_path / "pipe")
    assert [Progress().read(tmp_path / name) for name in ("link", "pipe", ".", "none")] == [[]] * 4


def test_thinning_keeps_rare_names_whole_and_each_names_last():
    points = [MetricPoint("loss", step, step) for step in range(1000)] + [MetricPoint("accuracy", 1)]
    kept = thin(points, 100)
    assert len(kept) <= 100 and kept[-2:] == points[-2:]
