"""Ask the nodes to measure their disks, or to drop what is unused, and gather their answers.

Each request costs two facts for each node. So nothing here runs periodically: nodes collect by themselves.
"""

import asyncio
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.stores.blobs import Blobs
from rota.schemas.base import codec
from rota.schemas.http.node_disks import MAX_REPORT_BYTES, DiskUsage, Dropped
from rota.schemas.journal.facts import Fact, FileOperationDone, FileOperationSent
from rota.schemas.messages.commands import SendFileOperation
from rota.schemas.messages.file_operations import (
    CollectDisk,
    FileOperation,
    MeasureDisk,
    RemoveFiles,
    RemoveOutputs,
)
from rota.schemas.spec.policy import Actor

T = TypeVar("T", DiskUsage, Dropped)

ANSWER_SECONDS = 40.0
"""How long the nodes have to answer. With the command's own timeout, it is below a client's."""
MIN_ANSWER_SECONDS = 5.0
"""What is left of that time, at least, for a request that had to wait for another."""
LATE_ANSWER_SECONDS = 900.0
"""How long the measurement of a node with too many files to answer in time is good for the next request."""
CHECK_SECONDS = 1.0


@dataclass
class Answers(Generic[T]):
    """What each node answered."""

    nodes: dict[str, T] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    """For each node that gave no answer, a sentence that says why."""


class _Measurements:
    """One gateway's last measurement of each node. One is dropped when its node is told to delete something."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.latest: dict[str, tuple[float, DiskUsage]] = {}
        self.late: dict[str, str] = {}
        """By node, the id of a measurement that was not waited for to its end. The next request takes its answer."""

    def on_facts(self, batch: list[Fact]) -> None:
        for fact in batch if self.latest or self.late else ():
            if type(fact) is FileOperationSent and isinstance(
                fact.errand, RemoveFiles | RemoveOutputs | CollectDisk
            ):
                self.latest.pop(fact.node, None)
                self.late.pop(fact.node, None)


_measurements: "WeakKeyDictionary[Gateway, _Measurements]" = WeakKeyDictionary()


async def measure(gateway: Gateway, actor: Actor, max_age_s: float = 0.0) -> Answers[DiskUsage]:
    """Measure every node, except those that were measured within `max_age_s` of this call.

    A folder of outputs that several nodes share is counted on the first of them by name.
    """
    if (known := _measurements.get(gateway)) is None:
        known = _measurements[gateway] = _Measurements()
        gateway.follower.listeners.append(known.on_facts)
    oldest, deadline = time.monotonic() - max_age_s, time.monotonic() + ANSWER_SECONDS
    async with known.lock:
        known.latest = {
            name: each
            for name, each in known.latest.items()
            if each[0] >= oldest and name in gateway.state.nodes
        }
        usages, began = {name: usage for name, (_, usage) in known.latest.items()}, time.monotonic()
        stale = [name for name in gateway.state.nodes if name not in usages]
        timeout_s = max(deadline - began, MIN_ANSWER_SECONDS)
        answers = await _ask(gateway, actor, MeasureDisk(), stale, DiskUsage, timeout_s, known.late)
        known.latest |= {name: (began, usage) for name, usage in answers.nodes.items()}
    return Answers(await asyncio.to_thread(_count_shared_once, usages | answers.nodes), answers.missing)


async def collect(gateway: Gateway, actor: Actor, older_than_s: float, dry_run: bool) -> Answers[Dropped]:
    """Have every node drop the caches that no job has used for `older_than_s`."""
    operation = CollectDisk(older_than_s, dry_run)
    return await _ask(gateway, actor, operation, list(gateway.state.nodes), Dropped, ANSWER_SECONDS, {})


def _count_shared_once(usages: dict[str, DiskUsage]) -> dict[str, DiskUsage]:
    """A node that has run none of an experiment's jobs lists it too, if it shares the folder."""
    counted: set[tuple[int, frozenset[str]]] = set()
    result = {}
    for name, usage in sorted(usages.items()):
        experiments = []
        for each in usage.experiments:
            folder = (each.experiment, frozenset(each.folder_users or [name]))
            experiments.append(replace(each, outputs=0, inputs=0) if folder in counted else each)
            counted.add(folder)
        result[name] = replace(usage, experiments=[each for each in experiments if each.total])
    return result


async def _ask(
    gateway: Gateway,
    actor: Actor,
    operation: FileOperation,
    names: list[str],
    kind: type[T],
    timeout_s: float,
    late: dict[str, str],
) -> Answers[T]:
    """`late` has the operations that an earlier call gave up waiting for. This call updates it."""
    answers: Answers[T] = Answers()
    new_id = secrets.token_hex(12)
    awaited: dict[str, str] = {}
    ended: dict[str, FileOperationDone] = {}
    for name in names:
        node = gateway.state.nodes[name]
        if node.contact != "heard":
            answers.missing[name] = f"{name} is away; start its agent, and ask again."
        elif not node.inventory.manages_disk:
            answers.missing[name] = f"The agent of {name} is too old for this; upgrade it."
        elif done := _late_answer(gateway, name, late.pop(name, None)):
            ended[name] = done
        else:  # a node that is still at work on the same request is not given it twice
            awaited[name] = next((id for id, pending in node.errands.items() if pending == operation), new_id)
    ended |= await _run(gateway, actor, operation, new_id, awaited, timeout_s)
    for name in {**awaited, **ended}:
        done = ended.get(name)
        if done is None:
            late[name] = awaited[name]
            answers.missing[name] = f"{name} has not answered yet; ask again."
        elif done.blob is None:
            answers.missing[name] = f"{name} failed: {done.error}"
        elif (answer := await asyncio.to_thread(_take, gateway.blobs, done.blob, kind)) is None:
            answers.missing[name] = f"The answer of {name} could not be read; ask again."
        else:
            answers.nodes[name] = answer
    return answers


def _late_answer(gateway: Gateway, node: str, operation_id: str | None) -> FileOperationDone | None:
    done = gateway.recorder.store().file_operation(operation_id, node) if operation_id else None
    return done if done and done.at > time.time() - LATE_ANSWER_SECONDS else None


async def _run(
    gateway: Gateway,
    actor: Actor,
    operation: FileOperation,
    new_id: str,
    awaited: dict[str, str],
    timeout_s: float,
) -> dict[str, FileOperationDone]:
    """Wait for each node's operation, by its id in `awaited`, until it ends, the node goes away or time is up."""
    ended: dict[str, FileOperationDone] = {}
    all_ended = asyncio.Event()

    def on_facts(batch: list[Fact]) -> None:
        for fact in batch:
            if type(fact) is FileOperationDone and awaited.get(fact.node) == fact.id:
                ended[fact.node] = fact
        if len(ended) == len(awaited):
            all_ended.set()

    def is_working(name: str) -> bool:
        node = gateway.state.nodes.get(name)
        return name not in ended and node is not None and node.contact == "heard"

    with notify.subscribed(gateway.follower.listeners, on_facts):
        if nodes := [name for name, id in awaited.items() if id == new_id]:
            envelope = gateway.commands.envelope(new_id, actor)
            await gateway.commands.send(envelope, envelope.pack(SendFileOperation(operation, nodes)))
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while any(map(is_working, awaited)):
                    await notify.changed(all_ended, CHECK_SECONDS)
    return ended


def _take(blobs: Blobs, digest: str, kind: type[T]) -> T | None:
    """Read and delete a node's answer. Its first line only makes the digest unique."""
    try:
        with blobs.open(digest) as blob:
            answer = codec.decode(blob.read(MAX_REPORT_BYTES).partition(b"\n")[2], kind)
        blobs.delete(digest)
    except (OSError, codec.Malformed):
        return None
    return answer
