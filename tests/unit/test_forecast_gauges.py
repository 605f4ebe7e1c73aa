from rota.scheduler.forecast import estimate
from rota.streams.metrics.forecasts import FINISH, forecast_points
from tests.support.core import Core


def test_a_scrape_builds_one_forecast_cache_though_the_leader_decides_between_its_points(monkeypatch):
    core = Core()
    core.add_node("n1", cpus=2)
    for _ in range(20):
        core.submit({"a": {"count": 50, "estimate": "1m"}}, deadline="1h")
    made, capacity_model = [], estimate.CapacityModel
    monkeypatch.setattr(estimate, "CapacityModel", lambda *args: made.append(args) or capacity_model(*args))
    finishes = 0
    for gauge, _, value in forecast_points(core.state, core.now):
        finishes += gauge is FINISH and value is not None
        core.end(core.running()[0])
    assert (len(made), finishes) == (1, 20)
