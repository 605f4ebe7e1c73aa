"""One trial of `benchmarks.search`: trains a small network on scikit-learn's bundled digits."""

import json
import os
import time

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

env = os.environ
pixels, digits = load_digits(return_X_y=True)
train_x, test_x, train_y, test_y = train_test_split(pixels / 16, digits, random_state=0, stratify=digits)
network = MLPClassifier(
    [int(env["width"])] * int(env["layers"]),
    env["act"],
    alpha=float(env["alpha"]),
    batch_size=int(env["batch"]),
    learning_rate_init=float(env["lr"]),
    random_state=0,
)
for epoch in range(int(env["EPOCHS"])):
    due_at = time.monotonic() + float(env["EPOCH_SECONDS"])
    network.partial_fit(train_x, train_y, classes=range(10))
    loss = log_loss(test_y, network.predict_proba(test_x))
    time.sleep(max(0.0, due_at - time.monotonic()))
    with open(env["ROTA_METRICS_FILE"], "a") as metrics:
        print(json.dumps({"step": epoch, "loss": loss, "epochs": epoch + 1}), file=metrics)
