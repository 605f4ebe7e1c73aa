"""The soak's check of flatness, on an hour's samples."""

import pytest

from tests.soak.checks import Usage, growth

MINUTES = [quarter / 4 for quarter in range(240)]


def failed(usage_at):
    found = growth({"gateway": [Usage(*usage_at(minute)) for minute in MINUTES]})
    return [resource for resource, sentences in found.items() if sentences]


@pytest.mark.parametrize(
    ("usage_at", "expected"),
    [
        (lambda minute: (60 + 0.2 * minute, 40, 20), ["memory_mb"]),
        (lambda minute: (60 + 0.04 * minute, 40, 20), ["memory_mb"]),
        (lambda minute: (60, 40 + minute // 5, 20), ["descriptors"]),
        (lambda minute: (60, 40, 20 + minute // 10), ["threads"]),
    ],
)
def test_a_slow_leak_fails(usage_at, expected):
    assert failed(usage_at) == expected


def test_warming_up_and_brief_peaks_pass():
    assert failed(lambda minute: (50 + min(minute, 10), 40 + 10 * (minute % 5 == 0), 20)) == []


def test_a_run_too_short_to_judge_does_not_pass():
    with pytest.raises(ValueError, match="too few"):
        growth({"gateway": [Usage(60, 40, 20)] * 8})
