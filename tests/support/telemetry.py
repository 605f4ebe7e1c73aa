"""Samples as a node would send them, and a processor's gauges as Prometheus would read them."""

import time
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from rota.schemas.messages.samples import GpuReading, HostReading, RankGpuReading, RankReading, Sample

GIB = 1 << 30


def sample(node, loads=(), held=None, interval=2.0, timeline="timeline", cpu_cores=1.5):
    """`loads` is each GPU's utilisation, and `held` the GPUs of each running job."""
    host = HostReading(cpu_cores, 8 * GIB, 64 * GIB, 10 * GIB, 100 * GIB, 1000.0, 2000.0)
    gpus = [
        GpuReading(index, f"GPU-{node}-{index}", "A100", True, load, GIB, 40 * GIB, 0.1, 60.0, 250.0, 400.0)
        for index, load in enumerate(loads)
    ]
    ranks = [
        RankReading(job, 1, 0, 1.0, GIB, [RankGpuReading(index, loads[index], GIB) for index in indices])
        for job, indices in (held or {}).items()
    ]
    return Sample(node, timeline, time.time(), interval, host, gpus, ranks)


def scrape(url):
    """Every series, as (name, labels, value)."""
    with urllib.request.urlopen(url, timeout=30) as response:
        families = text_string_to_metric_families(response.read().decode())
        return [(each.name, each.labels, each.value) for family in families for each in family.samples]


def by_node(series, name):
    return {labels["node"]: value for found, labels, value in series if found == name}


def total(series, name, **labels):
    return sum(value for found, has, value in series if found == name and labels.items() <= has.items())
