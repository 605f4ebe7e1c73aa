from datetime import datetime

import pytest

from rota.schemas.base.units import (
    format_duration,
    format_size,
    parse_duration,
    parse_size,
    parse_time,
    plural,
)

NOW = 1_900_000_000.0


@pytest.mark.parametrize("text", ["8G", "8GB", "8GiB", "8g", "8 gb", " 8192M ", "0.0078125T", "8589934592B"])
def test_every_unit_of_size_is_a_power_of_1024(text):
    assert parse_size(text) == 8 * 1024**3


@pytest.mark.parametrize("text", ["8", "", "G", "-1G", "1,5G", "1e3M", "8X", "nanG", "9P", "٨G"])
def test_a_bad_size_is_refused(text):
    with pytest.raises(ValueError, match=r"write it like|limit"):
        parse_size(text)


@pytest.mark.parametrize("text", ["1:30:00", "01:30:00", "1h30m", "1h 30m", "90m", "5400s", "1.5h", "1H30M"])
def test_forms_of_a_duration(text):
    assert parse_duration(text) == 5400


@pytest.mark.parametrize("text", ["1:30", "soon", "90", "-5s", "1:75:00", "1h30", "", "infs"])
def test_a_bad_duration_shows_the_right_forms(text):
    with pytest.raises(ValueError, match="90s, 15m, 1h30m, 2d or 1:30:00"):
        parse_duration(text)


def test_a_bare_number_is_seconds_only_where_that_is_allowed_or_it_is_zero():
    assert (parse_duration("0"), parse_duration("2.5", bare_seconds=True), parse_duration("250ms")) == (
        0,
        2.5,
        0.25,
    )


def test_times_and_ages():
    assert parse_time("1970-01-02T01:00:00+01:00", NOW) == parse_time("1970-01-02T00:00:00Z", NOW) == 86_400
    assert parse_time("1h", NOW) == parse_time("1h ago", NOW) == NOW - 3600
    assert parse_time("2030-01-31 14:00", NOW) == datetime(2030, 1, 31, 14).timestamp()
    assert NOW - 86_400 < parse_time("14:00", NOW) <= NOW
    for text in ("01/02/2030", "2030-13-01", "25:00", "12"):
        with pytest.raises(ValueError, match="is not a time"):
            parse_time(text, NOW)


def test_formats():
    assert [format_size(n) for n in (0, 1023, 1536, 512 * 1024**2, 1024**3 - 1)] == [
        "0B",
        "1023B",
        "1.5K",
        "512M",
        "1G",
    ]
    assert [format_duration(s) for s in (0.44, 45, 59.7, 5400, 172_800)] == [
        "0.4s",
        "45s",
        "1m",
        "1h30m",
        "2d",
    ]


@pytest.mark.parametrize(
    ("count", "text"), [(0, "0 GPUs"), (1.0, "1 GPU"), (0.25, "0.25 GPUs"), (1200, "1,200 GPUs")]
)
def test_a_count_with_its_noun(count, text):
    assert plural(count, "GPU") == text
