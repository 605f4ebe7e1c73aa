"""Polyaxon 0.x's WebSocket API for resource usage and logs."""

import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from rota.api.ingest import notify
from rota.api.problems import Problem
from rota.api.queries.view import covers, ending, select
from rota.api.readers.logs import LogReader
from rota.api.routes.logs import LogsQuery
from rota.api.sockets.logs import send_logs
from rota.api.web.routing import Routes
from rota.api.web.websocket import Socket, text_of
from rota.projections.live.experiment import Experiment
from rota.projections.live.state import State
from rota.schemas.base.ids import Ref
from rota.schemas.messages.samples import GpuReading, RankReading, Sample
from rota.schemas.spec.experiment import WHOLE

routes = Routes()

_REF = "/v1/{user}/{project}/experiments/{experiment}[/jobs/{job}]"


@routes.socket(f"/ws{_REF}/logs")
@routes.socket(f"{_REF}/logs")
async def logs(socket: Socket) -> None:
    """Polyaxon's log messages: what was written so far, then live, until the work ends."""
    await _serve(socket, _send_logs)


@routes.socket(f"/ws{_REF}/resources")
@routes.socket(f"{_REF}/resources")
async def resources(socket: Socket) -> None:
    """Polyaxon's resource messages, at each new reading, until the work ends."""
    await _serve(socket, _send_resources)


async def _serve(socket: Socket, send: Callable[[Socket, Ref], Awaitable[None]]) -> None:
    try:
        await send(socket, await _find(socket))
    except Problem as problem:
        await socket.send(text_of({"status": "error", "log_lines": [problem.detail]}))


async def _find(socket: Socket) -> Ref:
    ref = await socket.ref()
    experiment = socket.gateway.present().experiment(ref.experiment)
    if (socket.path("user"), socket.path("project")) != (experiment.user, experiment.spec.project):
        where = f"{experiment.user}/{experiment.spec.project}"
        raise Problem(404, f"Experiment {experiment.id} is under {where}; use that in the address.")
    if ref.group and ref.group not in experiment.groups and ref.group.isdecimal():
        return _by_number(experiment, int(ref.group))
    select(experiment, ref)
    return ref


def _by_number(experiment: Experiment, number: int) -> Ref:
    """The job with that number. Polyaxon numbers an experiment's jobs from 1."""
    index = number - 1
    for group in experiment.groups.values():
        if 0 <= index < group.size:
            return Ref.parse(group.ref(index))
        index -= group.size
    raise Problem(
        404, f"Experiment {experiment.id} has no job {number}; `rota show {experiment.id}` lists them."
    )


async def _send_logs(socket: Socket, ref: Ref) -> None:
    state = socket.gateway.state

    def render(reader: LogReader, offset: int, data: bytes) -> str:
        # Send whole lines if there are any. The incomplete last line is read again next time.
        whole = data[: data.rfind(b"\n") + 1] or data
        reader.offset -= len(data) - len(whole)
        lines = whole.decode(errors="replace").removesuffix("\n").split("\n")
        return text_of(_uuids(state, f"{ref.experiment}/{reader.job}", reader.rank) | {"log_lines": lines})

    await send_logs(socket, ref, LogsQuery(), render)


async def _send_resources(socket: Socket, ref: Ref) -> None:
    gateway = socket.gateway
    project = gateway.present().experiment(ref.experiment).spec.project
    gateway.access_log.record(socket.actor, ref, project, "resources")
    await socket.accept()
    sent: dict[str, float] = {}
    with (
        gateway.changes.watch(notify.facts_of(ref.experiment)) as woken,
        notify.subscribed(gateway.readings.node_listeners, lambda node: woken.set()),
    ):
        while not ending(experiment := gateway.present().experiment(ref.experiment), ref):
            found = list(_live_readings(socket, experiment, ref))
            fresh = [message for node, at, message in found if sent.get(node) != at]
            sent = {node: at for node, at, _ in found}
            if fresh:
                await socket.send(
                    *map(text_of, fresh if ref.group else [[message for _, _, message in found]])
                )
            await notify.changed(woken)


def _live_readings(
    socket: Socket, experiment: Experiment, ref: Ref
) -> Iterator[tuple[str, float, dict[str, Any]]]:
    """A message for each running rank, with its node and the time of its reading."""
    state, now = socket.gateway.state, time.time()
    for node in experiment.nodes:
        latest = socket.gateway.readings.latest.get(node)
        if latest is None or latest.is_stale(now):
            continue
        for rank in latest.sample.ranks:
            attempt = state.attempts.get(rank.job)
            if attempt and attempt.number == rank.attempt and not rank.ended and covers(ref, rank.job):
                yield node, latest.received_at, _resources(state, latest.sample, rank)


def _resources(state: State, sample: Sample, rank: RankReading) -> dict[str, Any]:
    attempt = state.attempts[rank.job]
    held = attempt.ranks[rank.rank].gpus
    return _uuids(state, rank.job, rank.rank) | {
        "job_name": rank.job.partition("/")[2] + (f".{rank.rank}" if len(attempt.ranks) > 1 else ""),
        "container_id": rank.container_id,
        "n_cpus": attempt.shape.cpu_millis / WHOLE,
        "cpu_percentage": _percent(rank.cpu_cores),
        "percpu_percentage": None,
        "memory_used": rank.memory_bytes,
        "memory_limit": attempt.shape.memory_bytes or sample.host.memory_total_bytes,
        "gpu_resources": [_gpu(gpu, rank.job) for gpu in sample.gpus if gpu.index in held] or None,
    }


def _gpu(gpu: GpuReading, job: str) -> dict[str, Any]:
    used, total = gpu.memory_bytes, gpu.memory_total_bytes
    return {
        "index": gpu.index,
        "uuid": gpu.uuid,
        "name": gpu.model,
        "minor": gpu.minor,
        "bus_id": gpu.bus_id,
        "serial": gpu.serial,
        "temperature_gpu": gpu.temperature_celsius,
        "utilization_gpu": _percent(gpu.utilization),
        "power_draw": gpu.power_watts,
        "power_limit": gpu.power_limit_watts,
        "memory_free": None if used is None or total is None else total - used,
        "memory_used": used,
        "memory_total": total,
        "memory_utilization": _percent(gpu.memory_utilization),
        "processes": [
            {"pid": each.pid, "gpu_memory_usage": each.memory_bytes}
            for each in gpu.processes
            if each.job == job
        ],
    }


def _uuids(state: State, job: str, rank: int) -> dict[str, Any]:
    names = {"experiment_uuid": job.partition("/")[0], "job_uuid": f"{job}/{rank}"}
    return {
        key: uuid.uuid5(uuid.NAMESPACE_URL, f"rota:{state.timeline}/{name}").hex
        for key, name in names.items()
    }


def _percent(ratio: float | None) -> float | None:
    return None if ratio is None else round(100 * ratio, 2)
