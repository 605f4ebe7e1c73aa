"""A real cluster with a team's day of work on it, for looking at the dashboard. Only its GPUs are simulated.

`python -m tests.browser.stage` keeps one up until Ctrl-C; `screenshots.py` makes the pictures from one.
"""

import contextlib
import signal
import tempfile
from pathlib import Path

from rota.sdk.client import Client
from tests.support import nvml
from tests.support.cluster import Cluster
from tests.support.waiting import until

STAGED = Path(__file__).with_name("staged")
A100, H100, L40S = "NVIDIA A100-SXM4-40GB", "NVIDIA H100", "NVIDIA L40S"
NODES = {
    "gpu-01": [A100] * 8,
    "gpu-02": [A100] * 8,
    "gpu-03": [H100] * 8,
    "gpu-04": [H100] * 8,
    "gpu-05": [L40S] * 8,
    "gpu-06": [L40S] * 4,
    "cpu-01": [],
}
SWEEP, PRETRAINING, WAITING = 3, 4, 9


def add_nodes(cluster):
    library = nvml.build_library(cluster.folder)
    cards = {name: nvml.Cards(cluster.folder / "cards" / name, models) for name, models in NODES.items()}
    for name, models in NODES.items():
        flags = ("--cpus", "16" if models else "32", "--memory", "64G", "--address", "127.0.0.1")
        cluster.add_agent(name, *flags, "--label", "rack=a", env=cards[name].environment(library), wait=False)
    until(lambda: len(list(cluster.client.nodes())) == len(NODES), timeout=300)
    return cards


def submit_work(cluster):
    tokens = {}

    def submit(user, project, name, deadline=None, **jobs):
        if user not in tokens:
            tokens[user] = cluster.json("token", "create", user, "--role", "member")["token"]
        document = {"name": name, "project": project, "code": str(STAGED), "jobs": jobs}
        with Client(cluster.url, tokens[user]) as client:
            client.submit(document | ({"deadline": deadline} if deadline else {}))

    def training(steps, busy=94, gibibytes=31, **keys):
        env = {"CARDS": cluster.env["CARDS"], "STEPS": steps, "BUSY": busy, "GIBIBYTES": gibibytes}
        return {"command": "python3 -S train.py", "env": env, "estimate": f"{steps}s", **keys}

    submit("nightly", "data", "dedupe-crawl", shard={"command": "sleep 2", "count": 12, "node": "cpu-01"})
    submit("research", "vision", "smoke-test", test={"command": "echo 'No module named timm'; exit 1"})
    cluster.rota(
        "submit", STAGED / "sweep.yaml", env={"ROTA_URL": cluster.url, "ROTA_TOKEN": tokens["research"]}
    )
    pretrain = training(
        3600, 98, 37, gpus=8, cpus=4, memory="512M", ranks=2, gpu_model="H100", time_limit="4h"
    )
    submit("pretrain", "language", "decoder-1b", "2h", train=pretrain)
    submit("notebooks", "vision", "jupyter", lab=training(7200, 0, 12, gpus=2, node="gpu-05", estimate="8h"))
    submit(
        "evals",
        "language",
        "benchmark-suite",
        "10m",
        run=training(70, 61, 18, gpus=1, count=120, gpu_model="L40S"),
    )
    submit("nightly", "speech", "asr-finetune", tune=training(1500, 82, 26, gpus=4, cpus=4, gpu_model="A100"))
    submit(
        "nightly",
        "data",
        "tokenise",
        shard={"command": "sleep 40", "count": 200, "cpus": 4, "node": "cpu-01"},
    )
    submit("pretrain", "language", "decoder-ablation", train=training(900, gpus=8, gpu_model="H100"))


@contextlib.contextmanager
def staged():
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rota-"))
        env = {"CARDS": f"{folder}/cards", "ROTA_ADMIN_USER": "ops"}
        cluster = stack.enter_context(Cluster(folder, "--no-agent", env=env))
        add_nodes(cluster)["gpu-05"].set(6, fault=nvml.LOST)
        submit_work(cluster)
        cluster.rota("drain", "gpu-06", "--reason", "Driver upgrade")
        yield cluster


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt), staged() as running:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(running.json("status")["dashboard_url"], flush=True)
        while True:
            signal.pause()
