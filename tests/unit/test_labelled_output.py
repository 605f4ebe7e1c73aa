"""Several jobs' output in one stream, with progress bars."""

import re

import pytest

from rota.cli.display.labelled_output import MAX_LINE_BYTES, for_file, for_terminal
from rota.sdk.sockets import Output


def outputs(*pieces):
    return [Output(f"1/{job}", *(attempt or [1]), 0, 0, data) for job, data, *attempt in pieces]


def screens(pieces):
    """The rows of a terminal after each piece."""
    rows = []
    for piece in for_terminal(pieces):
        text = re.sub(r"\x1b\[\?7[lh]", "", piece.decode())
        if erase := re.match(r"\x1b\[(\d+)A\x1b\[J", text):
            rows, text = rows[: -int(erase[1])], text[erase.end() :]
        rows = rows + text.split("\n")[:-1]
        yield rows


@pytest.mark.parametrize("form", [b"\r%d%%", b"%d%%\r"])
def test_each_redraw_is_written_at_once_under_its_jobs_name(form):
    pieces = outputs(("a", form % 1), ("b", form % 2), ("a", form % 3), ("a", b"\ndone\n"))
    assert list(for_file(pieces))[:4] == [b"[a] 1%\n", b"[b] 2%\n", b"[a] 3%\n", b"[a] done\n"]
    assert b"".join(for_file(pieces)).count(b"\n") == 4


def test_redraws_that_arrive_together_stay_one_line():
    assert b"".join(for_file(outputs(("a", b"\r1\r2\r3\n")))) == b"[a] 1\r[a] 2\r[a] 3\n"


@pytest.mark.parametrize("cut", range(12))
def test_windows_line_ends_are_no_redraws_wherever_the_output_is_cut(cut):
    data = b"one\r\n\r\ntwo\r\n"
    written = b"".join(for_file(outputs(("a", data[:cut]), ("a", data[cut:]))))
    assert written == b"[a] one\n[a] \n[a] two\n"


def test_half_a_line_waits_for_its_end_or_that_of_its_attempt():
    pieces = outputs(("a", b"ha"), ("b", b"\xff\n\n"), ("a", b"lf\ncut"), ("a", b"again", 2))
    assert b"".join(for_file(pieces)) == b"[b] \xff\n[b] \n[a] half\n[a] cut\n[a] again\n"


def test_an_endless_line_is_broken_and_nothing_is_lost():
    written = b"".join(for_file(outputs(*[("a", b"x" * MAX_LINE_BYTES)] * 5)))
    assert (written.count(b"x"), written.count(b"\n")) == (5 * MAX_LINE_BYTES, 3)


def test_on_a_terminal_each_bar_keeps_its_row_below_the_whole_lines():
    pieces = outputs(("a", b"\r1%"), ("b", b"\r2%"), ("a", b"\r3%"), ("c", b"hi\n"), ("b", b"\r9%\n"))
    assert list(screens(pieces)) == [
        ["[a] 1%"],
        ["[a] 1%", "[b] 2%"],
        ["[a] 3%", "[b] 2%"],
        ["[c] hi", "[a] 3%", "[b] 2%"],
        ["[c] hi", "[b] 9%", "[a] 3%"],
        ["[c] hi", "[b] 9%", "[a] 3%"],
    ]


def test_bars_fit_the_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("LINES", "5")
    pieces = outputs(*[(job, b"\r\x1b[A" + b"#" * 50) for job in "abcdef"])
    assert max(map(int, re.findall(rb"\x1b\[(\d+)A", b"".join(for_terminal(pieces))))) == 3
    rows = list(screens(pieces))[5]
    assert [row[:5] for row in rows] == [f"[{job}] #" for job in "abcdef"] and max(map(len, rows)) <= 20
