"""A pretend training run for the staged cluster. It prints, reports and loads its GPUs as a real one would.

Its GPUs are the files that the tests' stand-in for NVML reads, so it sets their readings itself.
"""

import json
import math
import os
import random
import signal
import sys
import time
from pathlib import Path

GIB = 1 << 30
STEPS_AN_EPOCH = 8


def setting(name, default):
    return float(os.environ.get(name, default))


def load_gpus(percent, gibibytes):
    visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    for card in Path(os.environ["CARDS"], os.environ["ROTA_NODE"]).glob("[0-9]*"):
        if card.name not in visible and (card / "uuid").read_text() not in visible:
            continue
        busy, held = round(min(100, percent * random.uniform(0.92, 1.05))), int(gibibytes * GIB)
        fields = {
            "utilization": f"{busy} {busy // 2}",
            "memory": f"{held} {(card / 'memory').read_text().split()[1]}",
            "temperature": 34 + busy * 4 // 10,
            "power": 60_000 + busy * 3000,
            "processes": f"{os.getpid()} {held} {busy}" if held else "",
        }
        for name, value in fields.items():
            (card / "draft").write_text(str(value))
            (card / "draft").replace(card / name)


def report(**values):
    with open(os.environ["ROTA_METRICS_FILE"], "a") as file:
        print(json.dumps(values), file=file)


def train():
    steps, rate, width = int(setting("STEPS", 60)), setting("lr", 1e-3), setting("width", 256)
    floor = 0.18 + 0.16 * abs(math.log10(rate) + 3.2) + 20 / width
    print(
        f"\033[1mseed\033[0m {os.environ['ROTA_INDEX']}  \033[1mlr\033[0m {rate}  \033[1mwidth\033[0m {width:.0f}"
    )
    print("\033[36mINFO\033[0m  loaded 1,281,167 examples from 1,024 shards")
    batches = []
    for step in range(1, steps + 1):
        epoch, within = divmod(step - 1, STEPS_AN_EPOCH)
        loss = floor + 2.1 * math.exp(-step * rate**0.35 * 40 / min(steps, 150)) + random.gauss(0, 0.015)
        accuracy = max(0.0, 1.02 - loss / 2.4)
        last = within + 1 == STEPS_AN_EPOCH
        load_gpus(setting("BUSY", 94) * (0.8 if last else 1), setting("GIBIBYTES", 31) * min(1, step / 4))
        batches = [*batches[-20:], bytearray(os.urandom(1 << 20))]
        report(loss=loss, accuracy=accuracy, step=step)
        report(progress=step / steps)
        done = 24 * (within + 1) // STEPS_AN_EPOCH
        bar = f"\033[32m{'━' * done}\033[90m{'━' * (24 - done)}\033[0m"
        print(
            f"\repoch {epoch + 1:>3} {bar} {within + 1}/{STEPS_AN_EPOCH}  loss \033[1m{loss:.4f}\033[0m",
            end="",
        )
        if last:
            print(f"  accuracy \033[35m{accuracy:.3f}\033[0m")
        if last and epoch % 4 == 3:
            print(f"\033[36mINFO\033[0m  saved checkpoint-{epoch + 1:03}.pt")
        if rate >= 0.1 and step == 12:
            sys.exit("\n\033[31mERROR\033[0m the loss is not finite; lower the learning rate")
        time.sleep(random.uniform(0.7, 1.3))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        train()
    finally:
        load_gpus(0, 0)
