"""Finding one's way: why a job failed, a line of its log, filters, Back, and links that are shared."""

import re

from playwright.sync_api import expect

from tests.support.two_nodes import column, foot, report, table
from tests.support.work import FOR_EVER, gate, running, submit


def test_a_failed_job_says_why_and_opens_on_the_rank_that_failed(tab, pair):
    crash = "echo rank $RANK attempt $ROTA_ATTEMPT; [ $RANK = 0 ] && exec sleep 600; kill -SEGV $$"
    work = submit(
        pair.client,
        gang={"command": crash, "ranks": 2, "placement": "spread"},
        slow={"command": FOR_EVER, "time_limit": "1s"},
    ).wait(60)
    page = tab.visit(f"experiments/{work.id}/jobs/slow")
    verdict = page.get_by_label("How it ended")
    expect(verdict).to_contain_text("It reached its time limit of 1s.")
    tab.visit(f"experiments/{work.id}/jobs/gang?attempt=1")
    node = work.jobs[0].attempts[0].ranks[1].node
    expect(verdict).to_contain_text(f"Rank 1 on {node} was killed by SIGSEGV (a segmentation fault).")
    expect(page.locator(".line")).to_have_text(["rank 1 attempt 1"])
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".line")).to_have_text(["rank 1 attempt 2"])


def test_a_search_of_the_log_reveals_its_match_and_a_line_has_a_link(tab, open_tab, pair):
    def wide(before, word):
        return f"printf '%{before}s{word}\\n' x"

    command = f"{wide(3000, 'faraway')}; {wide(3996, 'straddling')}; seq 200000; {FOR_EVER}"
    job = running(pair.client, command).replace("/", "/jobs/")
    page = tab.visit(f"experiments/{job}")
    expect(page.locator(".line", has_text="200000")).to_be_visible()
    page.locator(
        "main"
    ).evaluate("""(main) => new MutationObserver(() => (window.denied ||= main.textContent.includes("No match")))
      .observe(main, { subtree: true, childList: true, characterData: true })""")
    search, output = page.get_by_label("Search the log"), page.get_by_label("Output", exact=True)
    search.fill("FARAWAY")
    expect(page.locator("mark")).to_be_in_viewport(ratio=1)
    search.fill("straddling")
    expect(page.locator("mark")).to_have_text(["stra", "ddling"])
    expect(page.locator("mark").first).to_be_in_viewport(ratio=1)
    search.fill("199999")
    expect(page.locator("mark")).to_have_text(["199999"])
    expect(output).to_contain_text(re.compile("1 of 1(?! so far)"))
    assert not page.evaluate("() => window.denied")
    page.get_by_role("button", name="Copy a link to this line").click()
    search.fill("absent")
    expect(output).to_contain_text("No match")

    other = open_tab(pair).sign_in(pair.token).visit(page.url.partition("#/")[2])
    expect(other.locator(".line[aria-current]")).to_have_text("199999")
    expect(other.locator(".line[aria-current]")).to_be_in_viewport()
    other.locator(".line", has_text="199998").click(position={"x": 20, "y": 8})
    expect(other).to_have_url(re.compile("line=200001$"))


def test_filters_take_words_parts_and_any_case_and_say_how_many_match(tab, pair):
    for user in ("Margaret", "marvin"):
        pair.client.wait(pair.submit_as(pair.member(user), "Optics", lens_grinding={"command": "true"}), 60)
    page = tab.visit("experiments?search=GRIND optic")
    expect(foot(page, "Experiments")).to_contain_text("2 experiments")
    page.get_by_label("User").fill("mar")
    expect(page.locator(".empty").get_by_role("link")).to_have_text(["marvin", "Margaret"])
    page.get_by_label("User").fill("MARG")
    expect(foot(page, "Experiments")).to_contain_text("1 experiment, user Margaret")
    expect(column(tab.visit("usage?project=opt&user=VIN"), "Usage by user", 1)).to_have_text(["marvin"])
    expect(tab.visit("?find=a100 BET").locator(".table-foot").first).to_contain_text("1 of 2 nodes")
    for path in ("experiments?user=nobody", "usage?user=nobody", "experiments?at=1"):
        expect(tab.visit(path).locator(".empty")).to_contain_text(
            re.compile("No experiment (match|had)|Nothing ran")
        )
        expect(page.locator("main")).not_to_contain_text("rota run")


def test_back_returns_to_the_same_row_and_closes_a_dialog(tab, pair):
    grid = {"command": "true", "paused": True, "grid": {"seed": "0..499"}}
    number = submit(pair.client, one=grid, two=grid | {"needs": "one"}).id
    page = tab.visit(f"experiments/{number}?sort=param:seed&desc=1&find=seed<400")
    page.locator(".box", has_text="two").click()
    expect(page).to_have_url(re.compile(r"sort=param:seed&desc=1&find=seed%3C400&group=two"))
    expect(column(page, "Jobs", 1).first).to_have_text("two.399")
    table(page, "Jobs").evaluate("(table) => { table.scrollTop = 200 * 32 }")
    row = page.get_by_role("link", name="two.195", exact=True)
    row.click()
    expect(page.get_by_role("heading", name="two.195")).to_be_visible()
    page.go_back()
    expect(row).to_be_in_viewport()
    expect(row).to_be_focused()

    page.get_by_role("button", name="Cancel", exact=True).click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(row).to_be_visible()
    assert pair.client.experiment(number).state == "queued"


def test_a_shared_link_survives_signing_in_and_messages_speak_of_the_page(open_tab, pair):
    made = pair.client.create_token("guest", "viewer")
    by_hand, by_address = open_tab(pair), open_tab(pair)
    by_hand.visit("nodes/beta?window=3600").get_by_label("Token").fill(made.token)
    by_hand.page.keyboard.press("Enter")
    expect(by_address.visit("nodes/beta?window=3600").get_by_label("Token")).to_be_visible()
    by_address.page.goto(f"{pair.url}/#token={made.token}")
    for tab in (by_hand, by_address):
        tab.allow_errors("status of 401")
        expect(tab.page.get_by_label("Period")).to_have_value("3600")
    by_hand.context.clear_cookies()
    by_hand.page.reload()
    expect(by_hand.page.get_by_role("alert")).to_have_text("This browser is no longer signed in.")
    pair.client.revoke_token(made.id)
    expect(by_address.page.get_by_role("alert")).to_have_text(
        "The token was revoked; ask an admin for another."
    )


def test_a_double_click_runs_a_simulation_and_a_limited_member_is_told_first(tab, open_tab, pair):
    submit(pair.client, main={"command": "true"}).wait(60)
    page = tab.visit("what-if")
    page.get_by_label("Add nodes").fill("2x8:A100")
    page.get_by_role("button", name="Simulate").dblclick()
    expect(page.get_by_role("heading", name=re.compile("2 more nodes"))).to_be_visible()
    limited = open_tab(pair).sign_in(pair.member("lim", "vision")).visit("what-if?add_nodes=2x8:A100")
    expect(limited.locator("main")).to_contain_text("You cannot run simulations")
    expect(limited.get_by_role("button", name="Simulate")).to_have_count(0)


def test_a_single_reading_has_an_axis_of_seconds(open_tab, pair, tmp_path):
    tab = open_tab(pair)
    tab.page.add_init_script("""const { fillText } = CanvasRenderingContext2D.prototype;
      CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
        (this.canvas.labels ??= new Set()).add(text); fillText.call(this, text, ...rest) }""")
    job = running(pair.client, f"{report({'loss': 0.5})}; {gate(tmp_path / 'never')}").replace("/", "/jobs/")
    canvas = (
        tab.sign_in(pair.token)
        .visit(f"experiments/{job}")
        .get_by_role("figure", name="loss")
        .locator("canvas")
    )
    labels = canvas.evaluate("(canvas) => new Promise(requestAnimationFrame).then(() => [...canvas.labels])")
    times = [label for label in labels if not re.fullmatch(r"[\d.]+", label)]
    assert times
    assert all(re.fullmatch(r"\d\d:\d\d:\d\d", label) for label in times)
