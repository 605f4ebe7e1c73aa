"""Train a network with one hidden layer to tell two spirals apart, on the standard library alone.

Each job writes to its own ROTA_OUTPUT_DIR, and finds the others' files under ROTA_EXPERIMENT_DIR.
"""

import json
import math
import os
import random
import sys
from pathlib import Path

POINTS = 300
HELD_OUT = 60
EPOCHS = 300

Point = tuple[float, float, int]
# For each hidden unit: its weights for x and y, its bias, and its weight in the output.
Network = list[list[float]]


def prepare() -> None:
    rng = random.Random(1)
    points = []
    for index in range(POINTS):
        arm, along = index % 2, rng.uniform(0.1, 1)
        angle = 2 * math.pi * along + math.pi * arm + rng.gauss(0, 0.15)
        points.append((3 * along * math.cos(angle), 3 * along * math.sin(angle), arm))
    save("points.json", points)
    print(f"Drew {POINTS} points on two spirals.")


def train() -> None:
    hidden, rate = int(os.environ["hidden"]), float(os.environ["rate"])  # noqa: SIM112
    points = json.loads((experiment_folder() / "prepare/points.json").read_text())
    tests, training = points[:HELD_OUT], points[HELD_OUT:]
    rng = random.Random(2)
    network = [[rng.gauss(0, 1) for _ in range(4)] for _ in range(hidden)]
    for epoch in range(1, EPOCHS + 1):
        rng.shuffle(training)
        loss = sum(learn(network, point, rate) for point in training) / len(training)
        accuracy = sum(round(predict(network, x, y)[0]) == arm for x, y, arm in tests) / len(tests)
        if epoch % 10 == 0:
            print(f"epoch {epoch:3}  loss {loss:.3f}  accuracy {accuracy:.0%}")
            measure(step=epoch, loss=round(loss, 4), accuracy=round(accuracy, 4), progress=epoch / EPOCHS)
    save("model.json", {"hidden": hidden, "rate": rate, "accuracy": accuracy, "network": network})


def report() -> None:
    models = [json.loads(path.read_text()) for path in sorted(experiment_folder().glob("train.*/model.json"))]
    best = max(models, key=lambda model: model["accuracy"])
    print(f"Best of {len(models)}: {best['hidden']} hidden units at rate {best['rate']}, ", end="")
    print(f"right on {best['accuracy']:.0%} of the points held out. How it divides the plane:")
    for row in range(-9, 10):
        probabilities = (predict(best["network"], column / 8, -row / 3)[0] for column in range(-24, 25))
        print("".join(" .:*#"[min(4, int(5 * probability))] for probability in probabilities))


def predict(network: Network, x: float, y: float) -> tuple[float, list[float]]:
    """The probability that a point is on the second arm, and the hidden units' activations."""
    units = [math.tanh(for_x * x + for_y * y + bias) for for_x, for_y, bias, _ in network]
    total = sum(unit * weights[3] for unit, weights in zip(units, network, strict=True))
    return 0.5 + 0.5 * math.tanh(total / 2), units


def learn(network: Network, point: Point, rate: float) -> float:
    """One step of gradient descent. Returns the cross-entropy loss before the step."""
    x, y, arm = point
    probability, units = predict(network, x, y)
    step = rate * (probability - arm)
    for unit, weights in zip(units, network, strict=True):
        inner = step * weights[3] * (1 - unit * unit)
        weights[0] -= inner * x
        weights[1] -= inner * y
        weights[2] -= inner
        weights[3] -= step * unit
    return -math.log(max(probability if arm else 1 - probability, 1e-12))


def measure(**values: float) -> None:
    """Report metrics. Rota shows them live, and keeps the last value of each for `rota results`."""
    with open(os.environ["ROTA_METRICS_FILE"], "a") as metrics:
        print(json.dumps(values), file=metrics)


def save(name: str, value: object) -> None:
    (Path(os.environ["ROTA_OUTPUT_DIR"]) / name).write_text(json.dumps(value))


def experiment_folder() -> Path:
    return Path(os.environ["ROTA_EXPERIMENT_DIR"])


if __name__ == "__main__":
    {"prepare": prepare, "train": train, "report": report}[sys.argv[1]]()
