"""What a finished job used of its requests, and what is suggested for next time."""

import pytest

from rota.cli.display.efficiency import efficiency_section
from rota.projections.efficiency import efficiency
from rota.projections.history import AttemptRecord, RankRecord
from rota.schemas.base.units import format_duration, format_size, parse_duration, parse_size
from rota.schemas.messages.reports import Usage
from rota.schemas.spec.experiment import Shape

GIB, HOUR = 1 << 30, 3600
SHAPE = Shape(cpu_millis=8000, memory_bytes=32 * GIB, gpus=4)
LITTLE = Usage(1.4 * HOUR, 1.0 * HOUR, 5 * GIB)


def attempt(*usages, reason="exit", exit_code=0, elapsed=HOUR):
    ranks = [RankRecord("n1", [0, 1, 2, 3], "", [], usage=usage) for usage in usages]
    return AttemptRecord(1, "main", 0, 1, 1, 0.0, "", ranks, 0.0, elapsed, reason, exit_code, elapsed)


def suggestions(*records, time_limit=24 * HOUR):
    found = efficiency(records, SHAPE, time_limit)
    return found.cpus.suggested, found.memory.suggested, found.gpus.suggested, found.time.suggested


def test_a_job_that_used_little_is_told_to_ask_for_less():
    assert [
        line.split() for line in efficiency_section(efficiency([attempt(LITTLE)], SHAPE, 24 * HOUR))[1:]
    ] == [
        ["CPUs,", "mean", "8", "1.4", "18%", "--cpus", "2"],
        ["memory,", "peak", "32G", "5G", "16%", "--memory", "6.5G"],
        ["GPUs,", "mean", "4", "1", "25%", "--gpus", "2"],
        ["time", "1d", "1h", "4%", "--time-limit", "1h30m"],
    ]


def test_requests_that_fit_the_busiest_rank_are_left_alone():
    busy = Usage(7 * HOUR, 3.5 * HOUR, 26 * GIB)
    assert suggestions(attempt(LITTLE, busy), time_limit=1.5 * HOUR) == (None, None, None, None)


def test_a_job_at_its_limits_is_told_to_ask_for_more():
    tight = Usage(12 * HOUR, 4 * HOUR, 31 * GIB)
    assert suggestions(attempt(tight), time_limit=1.01 * HOUR) == (12, 39 * GIB, None, 1.5 * HOUR)


def test_what_was_not_measured_gets_no_figure_and_no_suggestion():
    assert suggestions(attempt(Usage()))[:3] == (None, None, None)
    assert "not measured" in efficiency_section(efficiency([attempt(None)], SHAPE, None))[1]
    assert efficiency([attempt(None, reason="start_error", elapsed=0.0)], SHAPE, None) is None


def test_a_run_that_was_cut_short_says_only_which_limit_to_raise():
    assert suggestions(attempt(LITTLE, reason="oom", exit_code=137)) == (None, 64 * GIB, None, None)
    assert suggestions(attempt(LITTLE, reason="timeout"), time_limit=HOUR) == (None, None, None, 2 * HOUR)
    assert suggestions(attempt(LITTLE, exit_code=1)) == (None, None, None, None)
    assert suggestions(attempt(LITTLE, reason="preempted"), attempt(LITTLE)) == (2, 6.5 * GIB, 2, None)


@pytest.mark.parametrize("scale", [1.7**power for power in range(26)])
def test_a_suggestion_can_be_typed_as_it_is_shown(scale):
    found = efficiency([attempt(Usage(1.0, None, int(scale * 1e6)), elapsed=scale)], Shape(), None)
    assert parse_size(format_size(found.memory.suggested)) > found.memory.used
    assert parse_duration(format_duration(found.time.suggested)) == found.time.suggested > scale


def test_a_run_of_milliseconds_gets_no_rate_of_cpu_use():
    cpus = efficiency([attempt(Usage(0.02, None, GIB), elapsed=0.002)], SHAPE, None).cpus
    assert (cpus.used, cpus.suggested) == (None, None)
