"""The Prometheus gauges about the state and about the nodes' resource samples.

Every value is computed afresh for each scrape, so a series disappears with its subject. No label names a job, and
none is called `job` or `instance`, which Prometheus reserves.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.projections.resources import IDLE_SECONDS, held_idle_seconds
from rota.schemas.base.ids import JOB_STATES, NODE_STATES
from rota.schemas.messages.samples import GpuReading, Latest
from rota.schemas.spec.experiment import WHOLE


class Gauge(NamedTuple):
    """A gauge's name, help text and label names."""

    name: str
    description: str
    labels: tuple[str, ...] = ()


Point = tuple[Gauge, tuple[str, ...], float | None]
"""A gauge, its label values, and its value. A value of None is unknown, and is left out of the scrape."""

PAUSE: Point = (Gauge("", ""), (), None)
"""An empty point, yielded during long walks of the state so that the caller can yield to the event loop."""


def _node(name: str, description: str, *labels: str) -> Gauge:
    return Gauge(f"rota_node_{name}", description, ("node", *labels))


def _gpu(name: str, description: str) -> Gauge:
    return Gauge(f"rota_gpu_{name}", description, ("node", "gpu"))


JOBS = Gauge("rota_jobs", "Jobs of experiments that are unfinished or ended lately.", ("state",))
EXPERIMENTS = Gauge("rota_experiments", "Unfinished experiments.", ("state",))
HELD_EXPERIMENTS = Gauge("rota_held_experiments", "Experiments that wait for an admin to unpause them.")
QUEUE_JOBS = Gauge("rota_queue_jobs", "Jobs that wait only for resources or quota.")
QUEUE_CPUS = Gauge("rota_queue_cpus", "CPUs that the queue asks for.")
QUEUE_GPUS = Gauge("rota_queue_gpus", "GPUs that the queue asks for.")
QUEUE_WAIT = Gauge("rota_queue_longest_wait_seconds", "The wait so far of the queue's oldest entry.")
NODES = Gauge("rota_nodes", "Nodes.", ("state",))
USER_CPUS = Gauge("rota_user_allocated_cpus", "CPUs that a user's jobs hold.", ("user",))
USER_GPUS = Gauge("rota_user_allocated_gpus", "GPUs that a user's jobs hold.", ("user",))

NODE_STATE = _node("state", "1 for the state that the node is in; a drained one is safe to remove.", "state")
CPUS = _node("cpus", "CPUs that the node offers.")
MEMORY = _node("memory_bytes", "Memory that the node offers.")
GPUS = _node("gpus", "GPUs that the node offers, healthy or not.")
ALLOCATED_CPUS = _node("allocated_cpus", "CPUs that jobs hold.")
ALLOCATED_MEMORY = _node("allocated_memory_bytes", "Memory that jobs have reserved.")
ALLOCATED_GPUS = _node("allocated_gpus", "GPUs that jobs hold.")
SHORT_OF_DISK = _node("short_of_disk", "1 while the node takes no new work for lack of disk space.")
GPU_HEALTHY = _gpu("healthy", "0 for a device that is lost or hangs.")
GPU_TAKEN = _gpu("taken", "1 while a process outside Rota uses the GPU.")

STALE = _node("reading_stale", "1 when the node's readings have stopped. They are then left out.")
SAMPLED = _node("reading_timestamp_seconds", "When Kafka received the node's last sample.")
USED_CPUS = _node("used_cpus", "Cores in use on the whole machine.")
USED_MEMORY = _node("used_memory_bytes", "Memory in use on the whole machine.")
USED_GPUS = _node("used_gpus", "The sum of the node's GPUs' utilisation.")
JOB_CPUS = _node("job_used_cpus", "Cores that jobs use.")
JOB_MEMORY = _node("job_used_memory_bytes", "Memory that jobs use.")
DISK = _node("disk_bytes", "The size of the disk that holds the node's state folder.")
USED_DISK = _node("used_disk_bytes", "Space in use on the disk that holds the node's state folder.")
NETWORK_IN = _node("network_in_bytes_per_second", "Network traffic received.")
NETWORK_OUT = _node("network_out_bytes_per_second", "Network traffic sent.")
BACKLOG = _node("backlog_bytes", "Output and reports that the node has not yet sent.")
HELD_IDLE_GPUS = _node("held_idle_gpus", "GPUs that a job has held for a minute without using them.")
GPU_UTILIZATION = _gpu("utilization_ratio", "The share of time that the GPU is busy.")
GPU_MEMORY = _gpu("memory_bytes", "The GPU's total memory.")
GPU_USED_MEMORY = _gpu("used_memory_bytes", "GPU memory in use.")
GPU_TEMPERATURE = _gpu("temperature_celsius", "The GPU's temperature.")
GPU_POWER = _gpu("power_watts", "The power that the GPU draws.")
GPU_HELD_IDLE = _gpu(
    "held_idle_seconds", "How long a job has held the GPU without using it; 0 while it is used."
)


def state_points(state: State, now: float) -> Iterator[Point]:
    """Yield the gauges about the state. It may change between any two points, so each loop iterates over a copy."""
    yield from _job_points(state)
    yield from _queue_points(state, now)
    yield from _user_points(state)
    states: Counter[str] = Counter()
    for node in list(state.nodes.values()):
        states[node.state] += 1
        yield from _node_points(node)
    yield from ((NODES, (name,), states[name]) for name in NODE_STATES)


def _job_points(state: State) -> Iterator[Point]:
    jobs: Counter[str] = Counter()
    experiments: Counter[str] = Counter()
    held = 0
    for experiment in list(state.experiments.values()):
        jobs.update(experiment.counts)
        experiments[experiment.state] += 1
        held += experiment.held is not None and experiment.outcome is None
        yield PAUSE
    yield from ((JOBS, (name,), jobs[name]) for name in JOB_STATES)
    yield from ((EXPERIMENTS, (name,), experiments[name]) for name in ("queued", "running"))
    yield HELD_EXPERIMENTS, (), held


def _queue_points(state: State, now: float) -> Iterator[Point]:
    jobs = cpu_millis = gpu_millis = 0
    oldest = now
    for job_class in list(state.queue.job_classes.values()):
        for group in list(job_class.values()):
            count, shape = group.count("queued"), group.spec.shape
            if group.spec.max_parallel is not None:
                count = max(0, min(count, group.spec.max_parallel - group.count("placed")))
            jobs += count
            cpu_millis += count * shape.ranks * shape.cpu_millis
            gpu_millis += count * shape.ranks * shape.gpus * shape.gpu_millis
            oldest = min(oldest, group.queued_at)
            yield PAUSE
    yield QUEUE_JOBS, (), jobs
    yield QUEUE_CPUS, (), cpu_millis / WHOLE
    yield QUEUE_GPUS, (), gpu_millis / WHOLE
    yield QUEUE_WAIT, (), now - oldest


def _user_points(state: State) -> Iterator[Point]:
    for scope, account in list(state.accounts.items()):
        kind, _, name = scope.partition(":")
        if kind == "user" and (account.cpu_millis or account.gpu_millis):
            yield USER_CPUS, (name,), account.cpu_millis / WHOLE
            yield USER_GPUS, (name,), account.gpu_millis / WHOLE


def _node_points(node: Node) -> Iterator[Point]:
    labels, inventory, current = (node.name,), node.inventory, node.state
    yield from ((NODE_STATE, (node.name, name), name == current) for name in NODE_STATES)
    yield CPUS, labels, inventory.cpu_millis / WHOLE
    yield MEMORY, labels, inventory.memory_bytes
    yield GPUS, labels, len(inventory.gpus)
    yield ALLOCATED_CPUS, labels, node.cpu_millis / WHOLE
    yield ALLOCATED_MEMORY, labels, node.memory_bytes
    yield ALLOCATED_GPUS, labels, sum(node.gpu_millis.values()) / WHOLE
    yield SHORT_OF_DISK, labels, bool(inventory.short_of_disk)
    for gpu in inventory.gpus:
        yield GPU_HEALTHY, (node.name, str(gpu.index)), gpu.healthy
        yield GPU_TAKEN, (node.name, str(gpu.index)), gpu.taken


def reading_points(latest: Latest, now: float) -> Iterator[Point]:
    sample = latest.sample
    labels, host, stale = (sample.node,), sample.host, latest.is_stale(now)
    yield STALE, labels, stale
    yield SAMPLED, labels, latest.received_at
    if stale:
        return
    yield USED_CPUS, labels, host.cpu_cores
    yield USED_MEMORY, labels, host.memory_bytes
    yield USED_GPUS, labels, _known_sum([gpu.utilization for gpu in sample.gpus])
    yield JOB_CPUS, labels, _known_sum([rank.cpu_cores for rank in sample.ranks] or [0])
    yield JOB_MEMORY, labels, _known_sum([rank.memory_bytes for rank in sample.ranks] or [0])
    yield DISK, labels, host.disk_total_bytes
    yield USED_DISK, labels, host.disk_bytes
    yield NETWORK_IN, labels, host.network_in_bytes_per_second
    yield NETWORK_OUT, labels, host.network_out_bytes_per_second
    yield BACKLOG, labels, sample.backlog_bytes
    idle = held_idle_seconds(latest, now)
    yield HELD_IDLE_GPUS, labels, sum(seconds >= IDLE_SECONDS for seconds in idle.values())
    for gpu in sample.gpus:
        yield from _gpu_points(sample.node, gpu, idle.get(gpu.index))


def _gpu_points(node: str, gpu: GpuReading, idle_seconds: float | None) -> Iterator[Point]:
    labels = (node, str(gpu.index))
    yield GPU_UTILIZATION, labels, gpu.utilization
    yield GPU_MEMORY, labels, gpu.memory_total_bytes
    yield GPU_USED_MEMORY, labels, gpu.memory_bytes
    yield GPU_TEMPERATURE, labels, gpu.temperature_celsius
    yield GPU_POWER, labels, gpu.power_watts
    yield GPU_HELD_IDLE, labels, idle_seconds


def _known_sum(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
