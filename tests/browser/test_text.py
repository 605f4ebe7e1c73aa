"""Users' text stays text, output looks as it would in a terminal, and long lists stay small."""

import json
import re
import shlex
import time
from pathlib import Path

import pytest
from playwright.sync_api import Error, expect

from rota.schemas.views import timestamp
from tests.support.waiting import until
from tests.support.work import cancel_all, gate, submit

MARKUP = """<img src=x onerror="window.ran=1"><script>window.ran=1</script>"""


def test_markup_and_escape_codes_in_names_parameters_metrics_and_logs_stay_text(tab, cluster):
    metrics = shlex.quote(json.dumps({"<i>loss</i>": 1, "__proto__": 2}))
    link = r"\033]8;;javascript:window.ran=1\007click\033]8;;\007"
    codes = link + r" \033[2J\033[31mred\033[0m \377\0\n"
    command = f"""echo "$value"; printf '{codes}'; echo {metrics} >> $ROTA_METRICS_FILE"""
    jobs = {"__proto__": {"grid": {"value": [MARKUP, "\x1b[31mplain\u202e"]}, "command": command}}
    experiment = cluster.client.submit({"name": MARKUP, "jobs": jobs})
    assert experiment.wait(90).state == "succeeded"

    for path in ("", "experiments", f"events?ref={experiment.id}", f"experiments/{experiment.id}"):
        page = tab.visit(path)
        expect(page.locator("main")).to_contain_text(MARKUP if path else "Nodes")
        expect(page.locator("main").locator("img, script")).to_have_count(0)
    expect(page.locator("[role=cell] code")).to_have_text([MARKUP, "␛[31mplain\ufffd"])
    expect(page.get_by_role("button", name="<i>loss</i>")).to_be_visible()
    # The charts push the table down when they come, which would take the link from under the click.
    expect(page.get_by_role("figure", name="<i>loss</i>")).to_contain_text(re.compile(r"__\.0.*__\.1"))

    page.get_by_role("link", name="__proto__.0").click()
    expect(page.locator(".line")).to_have_text([MARKUP, "click red \ufffd␀"])
    expect(page.locator(".log").locator("a, img, script")).to_have_count(0)
    expect(page.locator(".line span", has_text="red")).to_have_attribute("style", re.compile("ansi-red"))
    assert page.evaluate("() => window.ran") is None


def test_the_browser_refuses_to_parse_any_string_as_html(tab):
    tab.allow_errors("TrustedHTML")
    with pytest.raises(Error, match="TrustedHTML"):
        tab.page.evaluate("() => { document.body.innerHTML = '<b>bold</b>' }")


def test_a_wrong_address_gets_a_sentence(tab):
    tab.allow_errors(r"\b(404|422)\b")
    for path, said in (
        ("nowhere", "no such page"),
        ("experiments/999999", "no experiment 999999"),
        ("experiments/%E0%A4%A", "not an experiment"),
        ("nodes/<b>x", "no node <b>x"),
        ("?at=yesterday-ish", "yesterday-ish"),
    ):
        expect(tab.visit(path).locator("main")).to_contain_text(said)


LINES = """async ([chunks, limits]) => {
  const { Lines } = await import("./static/js/logs/lines.js");
  const { spansOf } = await import("./static/js/logs/ansi.js");
  const lines = new Lines(limits);
  chunks.forEach((chunk) => lines.write(chunk));
  const text = ({ text, style }) => (style?.color ? `<${text}>` : text);
  return Array.from({ length: lines.length }, (_, at) => spansOf(lines.at(lines.dropped + at)).map(text).join(""));
}"""

# Coloured text is written in angle brackets.
TERMINAL = [
    ([f"\r{step}%" for step in range(10_000)], ["9999%"]),
    (["one\r\ntwo\r", "\nthree\r"], ["one", "two", "three"]),
    (["50%\r\x1b[K", "60%"], ["60%"]),
    (["outer 0\n\rinner 1\x1b[A", "\router 1\n\rinner 2\x1b[A"], ["outer 1", "inner 2"]),
    (["\x1b[3", "1mred\nstill\x1b[0m plain\nnext"], ["<red>", "<still> plain", "next"]),
    (["\x1b[32ma\rb"], ["<b>"]),
    (["\x1b]0;title\x07a\x1b[?25lb\x1b(Bc\n\n"], ["abc", ""]),
    (["x" * 9000], ["x" * 4000, "x" * 4000, "x" * 1000]),
]


def test_output_is_left_as_a_terminal_would_leave_it(tab):
    roomy = {"lines": 10**6, "characters": 10**9}
    for chunks, lines in TERMINAL:
        assert tab.page.evaluate(LINES, [chunks, roomy]) == lines
    numbers = [str(number) for number in range(5000)]
    kept = tab.page.evaluate(LINES, [["\n".join(numbers)], roomy | {"lines": 1000}])
    assert 500 < len(kept) < 2000
    assert kept == numbers[-len(kept) :]


def test_a_long_log_opens_at_its_end_and_is_searched_and_downloaded_whole(tab, cluster):
    experiment = submit(cluster.client, count={"command": "echo needle; seq 500000; echo NEEDLE again"})
    experiment.wait(90)
    page = tab.visit(f"experiments/{experiment.id}/jobs/count")
    expect(page.locator(".line", has_text="NEEDLE again")).to_be_in_viewport()
    expect(page.get_by_label("Output")).to_contain_text("Last 5,000 lines")
    page.get_by_label("Search the log").fill("needle")
    expect(page.get_by_label("Output")).to_contain_text(re.compile("1 of 2.*500,002 lines"))
    expect(page.locator(".line[aria-current]")).to_have_text("needle")
    page.get_by_label("Search the log").press("Enter")
    expect(page.locator(".line[aria-current][data-line='500002'] mark")).to_be_in_viewport()
    assert page.locator(".line").count() < 100
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert Path(download.value.path()).read_bytes() == b"".join(cluster.client.logs(f"{experiment.id}/count"))


def test_the_past_shows_output_as_far_as_it_had_got(tab, cluster, tmp_path):
    experiment = submit(cluster.client, talk={"command": f"echo early; {gate(tmp_path / 'go')}; echo late"})
    path = f"experiments/{experiment.id}/jobs/talk"
    page = tab.visit(path)
    expect(page.locator(".line")).to_have_text(["early"])
    then = time.time()
    until(lambda: time.time() > then + 0.01)  # the broker's times have whole milliseconds
    (tmp_path / "go").touch()
    expect(page.locator(".line")).to_have_text(["early", "late"])

    tab.visit(f"{path}?at={timestamp(then)}")
    expect(page.locator(".line")).to_have_text(["early"])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert Path(download.value.path()).read_bytes() == b"early\n"
    page.get_by_role("button", name="Back to now").click()
    expect(page.locator(".line")).to_have_text(["early", "late"])


def test_a_log_that_outruns_the_view_stays_at_its_end_and_is_bounded(tab, cluster, tmp_path):
    command = (
        f"echo waiting; {gate(tmp_path / 'go')}; for i in $(seq 40); do seq 1500; sleep 0.02; done; echo over"
    )
    page = tab.visit(f"experiments/{submit(cluster.client, flood={'command': command}).id}/jobs/flood")
    expect(page.locator(".line")).to_have_text("waiting")
    (tmp_path / "go").touch()
    expect(page.locator(".line", has_text="over")).to_be_in_viewport()
    expect(page.get_by_label("Output")).to_contain_text(re.compile(r"Last (9|10),\d{3} lines"))


def test_the_last_row_of_a_large_grid_is_live(tab, cluster):
    number = submit(cluster.client, wide={"command": "true", "grid": {"seed": "1..30000"}, "gpus": 64}).id
    try:
        page = tab.visit(f"experiments/{number}")
        expect(page.locator("main")).to_contain_text("30,000 of 30,000 jobs")
        page.get_by_role("table", name="Jobs").press("End")
        last = page.get_by_role("row").filter(has_text="wide.29999")
        expect(last).to_contain_text("queued")
        assert page.get_by_role("row").count() < 100
    finally:
        cancel_all(cluster.client)
    expect(last).to_contain_text("cancelled")
