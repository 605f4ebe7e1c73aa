"""A cluster of two nodes with four fake GPUs each and no shared folder, and shorthands for reading its pages."""

import contextlib
import csv
import json
import shlex
from pathlib import Path

from rota.sdk.client import Client
from tests.support import nvml
from tests.support.cluster import Cluster
from tests.support.receivers import Webhook
from tests.support.waiting import until

NODES = ("alpha", "beta")

# Chromium itself logs each connection that fails, and no page can stop it.
REFUSED = r"net::ERR_\w+|^WebSocket connection to|status of 503"


class TwoNodes(Cluster):
    """`cards` has each node's fake GPUs, and `webhook` receives the channel `ops`."""

    def member(self, user, *projects, role="member"):
        return self.client.create_token(user, role, projects=list(projects)).token

    def submit_as(self, token, project, **jobs):
        with Client(self.url, token) as client:
            return client.submit({"project": project, "jobs": jobs}).id


@contextlib.contextmanager
def two_nodes(folder, broker):
    with contextlib.ExitStack() as stack:
        webhook = stack.enter_context(Webhook())
        env = {"ROTA_CHANNEL": f"ops={webhook.url}"}
        cluster = stack.enter_context(TwoNodes(folder, "--no-agent", broker=broker, env=env))
        library = nvml.build_library(cluster.folder)
        cluster.webhook = webhook
        cluster.cards = {name: nvml.Cards(folder / "cards" / name, ["NVIDIA A100"] * 4) for name in NODES}
        for name, cards in cluster.cards.items():
            flags = ("--cpus", "64", "--memory", "64G", "--address", "127.0.0.1", "--sample-seconds", "0.5")
            cluster.add_agent(name, *flags, env=cards.environment(library), wait=False)
        until(lambda: sum(len(node.gpus) for node in cluster.client.nodes()) == 8, timeout=200)
        yield cluster


def report(*points):
    """A command that reports these metrics."""
    return (
        f"printf '%s\\n' {' '.join(shlex.quote(json.dumps(each)) for each in points)} >> $ROTA_METRICS_FILE"
    )


def table(page, name):
    return page.get_by_role("table", name=name, exact=True)


def column(page, name, number):
    return table(page, name).locator(f"[role=cell]:nth-child({number})")


def foot(page, name):
    """The bar under a table, with its count and its buttons."""
    return table(page, name).locator("xpath=following-sibling::*[1]")


def saved(page, button):
    """The file that a click downloads."""
    with page.expect_download() as download:
        button.click()
    return Path(download.value.path())


def csv_of(page, name):
    with saved(page, foot(page, name).get_by_role("button", name="CSV")).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def confirm(page, verb):
    page.get_by_role("dialog").get_by_role("button", name=verb).click()
