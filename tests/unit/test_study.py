"""Sampling and pruning with the real Optuna."""

import math
import statistics

import pytest

from rota import specfile
from rota.api.search import study
from rota.api.search.inputs import PastTrial, PruningInput, Run, SamplingInput
from rota.api.stores.series import Report, SeriesStore
from rota.schemas.messages.samples import MetricPoint


def spec(space, **keys):
    job = {"command": "true", "search": space, "trials": "9", "minimize": "loss"} | keys
    return specfile.from_document({"jobs": {"tune": job}}).groups["tune"]


def run(group, score, count, seed=1):
    past = []
    for index in range(count):
        params = study.suggest(SamplingInput(group.search, group.objective, seed, index, past))
        value = score(params)
        past.append(PastTrial(params, "failed" if value is None else "complete", value, None))
    return past


def test_values_stay_in_their_ranges_and_a_seed_repeats_them():
    space = {"lr": {"log": ["1e-7", "1"]}, "n": "0..25..10", "act": ["010", "no"], "one": "x"}
    group = spec(space | {"tight": {"uniform": ["1.00000001", "1.00000002"]}})
    drawn = [trial.params for trial in run(group, lambda _: 0.0, 14)]
    assert drawn == [trial.params for trial in run(group, lambda _: 0.0, 14)]
    assert drawn != [trial.params for trial in run(group, lambda _: 0.0, 14, seed=2)]
    assert {each["n"] for each in drawn} == {"0", "10", "20"} and {each["act"] for each in drawn} == {
        "010",
        "no",
    }
    assert all(1.00000001 <= float(each["tight"]) <= 1.00000002 for each in drawn)
    assert -6 < statistics.median(math.log10(float(each["lr"])) for each in drawn) < -1


@pytest.mark.parametrize(("keys", "sign"), [({}, 1), ({"minimize": None, "maximize": "loss"}, -1)])
def test_tpe_moves_towards_good_scores_and_away_from_failures(keys, sign):
    def score(params):
        return None if float(params["x"]) > 20 else -sign * float(params["x"])

    late = run(spec({"x": {"uniform": ["-100", "100"]}}, **keys), score, 50)[25:]
    assert -20 < statistics.median(float(trial.params["x"]) for trial in late) < 20


def pruned(tmp_path, group, complete, running, numbered=True):
    series, runs = SeriesStore.writing(tmp_path / "series.db"), []
    for status, curves in (("complete", complete), ("unfinished", running)):
        for curve in curves:
            runs.append(Run(f"1/tune.{len(runs)}", 2, status))
            points = [
                MetricPoint("loss", value, step if numbered else None) for step, value in enumerate(curve)
            ]
            series.add_report(0.0, "n", runs[-1].job, Report(1, 0, None, [MetricPoint("loss", -99.0, 0)]))
            series.add_report(1.0, "n", runs[-1].job, Report(2, 0, None, points))
    series.commit()
    series.close()
    found = study.to_prune(PruningInput(group.search, group.objective, tmp_path / "series.db", runs))
    return [(runs.index(each) - len(complete), step, score) for each, step, score in found]


@pytest.mark.parametrize("numbered", [True, False])
def test_the_median_rule_starts_at_its_first_step_and_judges_the_best_value_so_far(tmp_path, numbered):
    group = spec({"x": "0..9"}, prune={"first_step": "2"})
    running = [[9.0, 9.0], [9.0, 9.0, 8.0], [9.0, 1.0, 9.0], []]
    assert pruned(tmp_path, group, [[5.0, 4.0, 3.0, 2.0]] * 5, running, numbered) == [(1, 2, 8.0)]


def test_the_median_rule_waits_for_five_complete_trials(tmp_path):
    assert pruned(tmp_path, spec({"x": "0..9"}, prune="true"), [[1.0, 1.0]] * 4, [[9.0, 9.0]]) == []


def test_halving_keeps_only_the_best_at_each_rung(tmp_path):
    group = spec(
        {"x": "0..9"}, prune={"pruner": "halving", "first_step": "1"}, minimize=None, maximize="loss"
    )
    running = [[0.0], [0.0, 1.0], [0.0, 9.0, 9.0], [0.0, 10.0, 0.0, 0.0, 1.0]]
    assert pruned(tmp_path, group, [[0.0, 5.0, 5.0, 5.0, 5.0]], running) == [(1, 1, 1.0), (3, 4, 1.0)]
