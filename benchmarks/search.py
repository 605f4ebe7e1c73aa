"""TPE with pruning beside random search, on a real cluster and with an equal budget of epochs.

python -m benchmarks.search [--seeds N] [--budget EPOCHS]
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from rota.schemas.base.ids import JOB_OUTCOMES
from tests.support.cluster import Cluster

TARGET = 0.85
EPOCHS = 25
PARALLEL = 4
SAMPLE_SECONDS = 0.2
"""The interval at which metrics leave the node. An epoch lasts at least as long, as a real model's would."""
SPACE = {
    "lr": {"log": [1e-7, 1]},
    "alpha": {"log": [1e-7, 10]},
    "batch": {"log": "32..512"},
    "width": {"log": "8..128"},
    "layers": "1..3",
    "act": ["relu", "tanh", "logistic"],
}


def search(client, seed, budget, **keys):
    """The best loss among the trials that ended within the budget, and how many trials those were.

    Trials are charged in the order of their start, for every epoch that they ran, pruned or not.
    """
    job = {
        "command": [sys.executable, str(Path(__file__).with_name("digits.py"))],
        "env": {"EPOCHS": EPOCHS, "EPOCH_SECONDS": SAMPLE_SECONDS},
        "search": SPACE,
        "trials": budget,
        "minimize": "loss",
        "seed": seed,
        "max_parallel": PARALLEL,
    }
    submission = client.submit({"jobs": {"tune": job | keys}})
    while True:
        time.sleep(0.5)
        spent, losses = 0, []
        for count, trial in enumerate(client.results(submission.id, limit=budget)):
            if trial.state not in JOB_OUTCOMES:
                break
            if (spent := spent + trial.metrics.get("epochs", 1)) > budget:
                submission.cancel()
                client.wait(submission.id)
                return min(losses), count
            if trial.state == "succeeded" and not trial.pruned:
                losses.append(trial.metrics["loss"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--budget", type=int, default=40 * EPOCHS)
    args = parser.parse_args()
    rows = []
    flags = ("--cpus", str(PARALLEL), "--sample-seconds", str(SAMPLE_SECONDS))
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, *flags) as cluster:
        print(f"{'seed':>4}{'TPE, pruned':>13}{'trials':>8}{'random':>10}{'trials':>8}")
        for seed in range(args.seeds):
            learned = search(cluster.client, seed, args.budget, prune=True)
            blind = search(cluster.client, seed, args.budget, sampler="random")
            rows.append((learned[0], blind[0]))
            print(f"{seed:4}{learned[0]:13.4f}{learned[1]:8}{blind[0]:10.4f}{blind[1]:8}", flush=True)
    learned, blind = map(statistics.mean, zip(*rows, strict=True))
    wins = sum(one < other for one, other in rows)
    print(f"mean best loss {learned:.4f} against {blind:.4f}: {learned / blind:.2f}, target {TARGET} or less")
    print(f"better on {wins} of {len(rows)} seeds")


if __name__ == "__main__":
    main()
