"""Bring the outputs of the jobs that a rank needs to its node, once for all the jobs of its group."""

import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from rota.agents.errors import DeclinedError, LostInputsError, StartError
from rota.agents.files.fetching import Fetcher, WantedPart, assemble, merge
from rota.agents.files.folders import ExperimentFolder, JobFolder, Record
from rota.agents.files.gateway_client import GatewayConnection
from rota.agents.files.outputs import PerExperiment
from rota.agents.hooks.base import file_owner
from rota.agents.hooks.staging import StagingHook
from rota.agents.runtimes.context import RankContext
from rota.agents.services import Services
from rota.fs.atomic import link
from rota.schemas.base.ids import Ref
from rota.schemas.base.units import plural
from rota.schemas.http.outputs import NodeOutputs
from rota.schemas.messages.reports import Declined
from rota.schemas.spec.search import BEST_SUFFIX


@dataclass
class _Staging:
    """The inputs of one group. The first rank to need them fetches them, while the others wait."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    is_done: bool = False
    failure: StartError | None = None
    failed_at: float = 0.0
    copied_in: list[str] = field(default_factory=list)
    """The folders to copy into the container, for jobs that run in an existing one."""


@dataclass
class _Input:
    outputs: NodeOutputs
    target: JobFolder
    parts: list[WantedPart]


class InputsHook(StagingHook):
    """Fetches the outputs of a job's dependencies, and declines the job if their node is unreachable."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._stagings: PerExperiment[_Staging] = PerExperiment()
        services.outputs.on_forget.append(self._stagings.forget)

    def needs_prestart(self, context: RankContext) -> bool:
        return context.start.inputs_revision > 0

    def prestart(self, context: RankContext) -> None:
        if not self.services.workspaces.gateway.urls:
            self.warn(
                context,
                f"No inputs were fetched, because {self.node} has no gateway; start its agent with --join.",
            )
            return
        key = (Ref.of(0, context.job).group, context.start.inputs_revision)
        staging, began_at = self._stagings.put(context.experiment, key, _Staging()), time.monotonic()
        folder = self.services.outputs.folder_of(context)
        with staging.lock:
            if staging.failure and staging.failed_at > began_at:
                raise staging.failure
            if not staging.is_done and not context.abandoned:
                try:
                    self._stage(context, folder, staging)
                except StartError as failure:
                    if not context.abandoned:
                        staging.failure, staging.failed_at = failure, time.monotonic()
                    raise
        context.copied_in += staging.copied_in
        if folder.inputs.is_dir():
            context.rank_state.variables["ROTA_INPUT_DIR"] = str(folder.inputs)
            context.mounts.append(str(folder.inputs))

    def _stage(self, context: RankContext, folder: ExperimentFolder, staging: _Staging) -> None:
        unobtained: list[WantedPart] = []
        paths: list[Path] = []
        best: dict[Path, str] = {}
        with self.fetching(context, "its inputs") as (connection, fetcher):
            for page in connection.inputs(context.start.job, self.position):
                for (experiment, group), same in groupby(page, _group_of):
                    with self.exclusively(context, fetcher, folder, f"inputs-{experiment}-{group}"):
                        inputs = [self._input(context, folder, each) for each in same]
                        unobtained += self._fetch_and_install(connection, fetcher, inputs)
                    paths += [each.target.path for each in inputs]
                    best |= {
                        each.target.path.with_name(f"{group}{BEST_SUFFIX}"): each.outputs.job
                        for each in inputs
                        if each.outputs.best
                    }
            for place, job in best.items() if not unobtained else ():
                link(place, job)
        _require_all(unobtained)
        for path in [*paths, folder.inputs] if folder.inputs.is_dir() else paths:
            self.services.workspaces.chown_for_container(path, file_owner(context))
        if context.start.shape.runtime == "container":
            staging.copied_in = list(map(str, [*paths, *best]))
        staging.is_done = True

    def _input(self, context: RankContext, folder: ExperimentFolder, outputs: NodeOutputs) -> _Input:
        if outputs.running:
            message = f"its input {outputs.experiment}/{outputs.job} is being run again"
            raise DeclinedError(message, Declined("try_again"))
        origin, target = folder, folder.job(outputs.job)
        if str(outputs.experiment) != context.experiment:
            origin = self.services.outputs.folder(
                outputs.experiment, outputs.root.outputs, outputs.root.submitted_at
            )
            target = folder.input(outputs.experiment, outputs.job)
        only = tuple(outputs.only)
        return _Input(
            outputs, target, [WantedPart(outputs, part, origin, target, only) for part in outputs.parts]
        )

    def _fetch_and_install(
        self, connection: GatewayConnection, fetcher: Fetcher, inputs: list[_Input]
    ) -> Iterator[WantedPart]:
        """Install each input whose parts can all be obtained, and yield the parts that cannot."""
        inputs = [each for each in inputs if not self._is_in_place(fetcher, each)]
        parts = [part for each in inputs for part in each.parts]
        fetcher.fetch(parts)
        fetcher.fetch_periodic(part for part in parts if part.part.lost)
        for each in inputs:
            # Outputs that were lost with their node are not waited for: the job runs with those that remain.
            if lacking := [part for part in each.parts if not part.is_obtained and not part.part.lost]:
                yield from lacking
            elif any(part.is_obtained for part in each.parts) or not (
                earlier := _earlier(connection, each, self.position)
            ):
                self._install(each)
            else:
                yield from self._fetch_and_install(connection, fetcher, [earlier])

    def _is_in_place(self, fetcher: Fetcher, given: _Input) -> bool:
        record = given.target.read()
        if record and record.running > given.outputs.attempt:
            return given.target.path.is_dir()  # a later attempt, which was lost, continued in this folder
        if record and self._is_copy_of(record, given):
            return not record.only or (
                bool(given.outputs.only) and set(given.outputs.only) <= set(record.only)
            )
        for part in given.parts:
            fetcher.find_locally(part)
        found = [part.found.path for part in given.parts if part.found]
        return set(found) == {given.target.path} and all(part.is_obtained for part in given.parts)

    def _is_copy_of(self, record: Record, given: _Input) -> bool:
        boot = self.services.folder.boot
        is_current = not record.running and record.sources == [part.source for part in given.parts]
        return is_current and record.boots.get(self.node, boot) == boot and given.target.path.is_dir()

    def _install(self, given: _Input) -> None:
        target, outputs = given.target, given.outputs
        record = target.read()
        if record and self._is_copy_of(record, given):
            # Other jobs may be reading the existing copy, which has fewer files, so it is added to and not replaced.
            for part in given.parts:
                merge(part, target.path)
            record.only = [*record.only, *outputs.only] if record.only and outputs.only else []
            target.write(record)
        elif not any(part.found for part in given.parts) and not (
            target.path.is_dir() and os.listdir(target.path)
        ):
            target.path.mkdir(parents=True, exist_ok=True)
        else:
            sources, boots = [part.source for part in given.parts], {self.node: self.services.folder.boot}
            draft, _ = assemble(target, given.parts, [])
            target.replace(draft, Record(sources, outputs.only, boots=boots), outputs.attempt + 1)


def _group_of(outputs: NodeOutputs) -> tuple[int, str | None]:
    return outputs.experiment, Ref.of(0, outputs.job).group


def _earlier(connection: GatewayConnection, given: _Input, position: int) -> _Input | None:
    """The same input, as the previous attempt of its job left it. None if there was no such attempt."""
    later = given.outputs
    found = connection.outputs_before(f"{later.experiment}/{later.job}", later.attempt, position)
    if found is None or not given.parts:
        return None
    outputs, like = replace(later, attempt=found.attempt, parts=found.parts), given.parts[0]
    for part in outputs.parts:
        part.lost = True  # a substitute for lost outputs is not waited for either
    parts = [WantedPart(outputs, part, like.origin, like.target, like.only) for part in outputs.parts]
    return _Input(outputs, given.target, parts)


def _require_all(unobtained: list[WantedPart]) -> None:
    if gone := [each for each in unobtained if each.result == "gone"]:
        jobs = list(dict.fromkeys(f"{each.outputs.experiment}/{each.outputs.job}" for each in gone))
        part, first = gone[0].part, Ref.parse(jobs[0])
        where = (
            f"{part.node} was removed" if part.node_state == "removed" else f"{part.node} no longer has them"
        )
        if expired_at := gone[0].outputs.expired_at:
            where = f"they expired at {expired_at}"
        others = f" and {plural(len(jobs) - 1, 'other job')}" if len(jobs) > 1 else ""
        retry = first if len(jobs) == 1 else first.experiment
        raise LostInputsError(
            f"the outputs of {first}{others} are gone, as {where}: `rota retry {retry}` makes them again",
            jobs,
        )
    if unobtained:
        nodes, first_away = list(dict.fromkeys(each.part.node for each in unobtained)), unobtained[0].outputs
        message = f"the outputs of {first_away.experiment}/{first_away.job} are on {nodes[0]}, which is away"
        raise DeclinedError(message, Declined("inputs_away", nodes))
