"""Fits a network with one hidden layer to a sine, and reports its loss after each epoch. It imports nothing of Rota."""

import argparse
import json
import math
import os
import random
import time
from pathlib import Path

EPOCHS = 30
ACTIVATIONS = {
    "relu": (lambda x: max(0.0, x), lambda output: float(output > 0)),
    "tanh": (math.tanh, lambda output: 1 - output * output),
}

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--width", type=int)
parser.add_argument("--act", choices=ACTIVATIONS)
args = parser.parse_args()

random.seed(0)
activate, slope = ACTIVATIONS[args.act]
units = [[random.gauss(0, 1), random.gauss(0, 1), random.gauss(0, 0.1)] for _ in range(args.width)]


def predict(x):
    outputs = [activate(weight * x + bias) for weight, bias, _ in units]
    return outputs, sum(output * unit[2] for output, unit in zip(outputs, units, strict=True))


for epoch in range(EPOCHS):
    for x in (random.uniform(-3, 3) for _ in range(1000)):
        outputs, y = predict(x)
        step = args.lr * (y - math.sin(x))
        for output, unit in zip(outputs, units, strict=True):
            back = step * unit[2] * slope(output)
            unit[:] = unit[0] - back * x, unit[1] - back, unit[2] - step * output
    time.sleep(0.1)  # as for a larger model, since metrics leave a node only every two seconds
    errors = [predict(x / 10)[1] - math.sin(x / 10) for x in range(-30, 31)]
    loss = sum(error * error for error in errors) / len(errors)
    with open(os.environ["ROTA_METRICS_FILE"], "a") as metrics:
        print(json.dumps({"step": epoch, "loss": loss}), file=metrics)

summary = f"the best model has {args.width} {args.act} units, lr {args.lr} and loss {loss:.5f}\n"
Path(os.environ["ROTA_OUTPUT_DIR"], "model.txt").write_text(summary)
