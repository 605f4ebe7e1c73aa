"""The Search tab of an experiment."""

from playwright.sync_api import expect

# Trials 0 to 4 report ever better losses. Trial 5 reports a bad one, and waits to be pruned.
TRIAL = """
echo "{\\"loss\\": $((ROTA_INDEX == 5 ? 50 : 20 - ROTA_INDEX)), \\"step\\": 0}" >> "$ROTA_METRICS_FILE"
[ "$ROTA_INDEX" != 5 ] || exec sleep 600
"""


def test_a_search_shows_its_best_dims_pruned_trials_and_is_extended(tab, cluster):
    space = {"lr": {"log": [1e-5, 1]}, "act": ["<b>relu</b>"]}
    tune = {"command": TRIAL, "search": space, "trials": 6, "minimize": "loss", "prune": True}
    search = cluster.client.submit({"jobs": {"tune": tune}})
    assert search.wait(90).state == "succeeded"
    page = tab.visit(f"experiments/{search.id}")
    axes = page.get_by_role("group", name="Parallel coordinates")
    expect(axes).to_contain_text("<b>relu</b>")
    expect(axes.locator("[data-kind=pruned]")).to_have_count(1)
    expect(axes.locator("[data-kind=best]")).to_contain_text("tune.4")
    expect(page.get_by_role("figure", name="Best so far")).to_contain_text("best 16")
    expect(page.get_by_role("figure", name="loss")).to_contain_text("tune.4 16")

    page.get_by_role("button", name="Extend").click()
    page.get_by_role("button", name="Add trials").click()
    expect(axes.locator("polyline")).to_have_count(9)
    expect(page.get_by_role("figure", name="Best so far")).to_contain_text("best 12")
    assert search.wait(90).state == "succeeded"
