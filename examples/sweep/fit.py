"""Fit a line by gradient descent, to the points that `prepare` wrote."""

import argparse
import json
import os
import random
from pathlib import Path

STEPS = 300

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--seed", type=int, required=True)
options = parser.parse_args()

points = json.loads(Path(os.environ["ROTA_EXPERIMENT_DIR"], "prepare", "points.json").read_text())
draw = random.Random(options.seed)
slope = offset = 0.0

for step in range(1, STEPS + 1):
    x, y = draw.choice(points)
    error = slope * x + offset - y
    slope, offset = slope - options.lr * error * x, offset - options.lr * error
    if step % 50 == 0:
        loss = sum((slope * x + offset - y) ** 2 for x, y in points) / len(points)
        print(f"step {step}: loss {loss:.4f}")
        with open(os.environ["ROTA_METRICS_FILE"], "a") as metrics:
            print(json.dumps({"loss": loss, "step": step, "progress": step / STEPS}), file=metrics)

model = {"lr": options.lr, "slope": slope, "offset": offset, "loss": loss}
Path(os.environ["ROTA_OUTPUT_DIR"], "model.json").write_text(json.dumps(model))
