"""What a node's work entitles it to: the jobs, inputs, projects and blobs that it needs now."""

from collections.abc import Iterator
from typing import NamedTuple

from rota.api.gateway import Gateway
from rota.api.stores.history import Filter
from rota.projections.live.experiment import Experiment, Group
from rota.projections.live.node import Node
from rota.schemas.base.ids import Ref
from rota.schemas.messages.file_operations import Evacuate, SendFiles, SyncFolders


class Job(NamedTuple):
    """One job of a node."""

    experiment: Experiment
    group: Group
    cell: int

    @property
    def ref(self) -> Ref:
        return Ref.parse(self.group.ref(self.cell))


class NodeWork:
    """One node's jobs and file operations in the live state. Do not keep it across an await."""

    def __init__(self, gateway: Gateway, node: Node) -> None:
        self.node = node
        self._gateway = gateway

    def jobs(self) -> Iterator[Job]:
        """Those placed or prefetched here, and those given up as lost here, whose late result would still count."""
        state, node = self._gateway.state, self.node
        found = [
            (each.experiment, each.group, each.index) for each in map(state.attempts.__getitem__, node.ranks)
        ]
        found += [(each.experiment, each.group, each.index) for each in node.prefetched_jobs()]
        if node.has_unreported:
            lost = self._gateway.recorder.history.given_up.values()
            found += [
                (each.experiment, each.group, each.index)
                for each in lost
                if any(rank.node == node.name for rank in each.ranks)
            ]
        for number, group, index in found:
            if experiment := state.experiments.get(number):
                yield Job(experiment, experiment.groups[group], index)

    def readable_outputs(self) -> set[Ref]:
        """The jobs and groups whose outputs are its jobs' inputs, and its jobs themselves, which may resume."""
        jobs = list(self.jobs())
        found = {job.ref for job in jobs}
        for experiment, group, _ in {(job.experiment.id, job.group.name): job for job in jobs}.values():
            found.update(
                Ref.of(each.experiment or experiment.id, each.job) for each in group.spec.inputs or ()
            )
            pending, needs = list(group.spec.needs) if group.spec.takes_all_needs else [], set()
            while pending:
                if (name := pending.pop()) not in needs:
                    needs.add(name)
                    pending += experiment.groups[name].spec.needs
            found.update(Ref(experiment.id, name) for name in needs)
        return found

    def synced_projects(self) -> set[str]:
        found = {job.experiment.spec.project for job in self.jobs() if job.experiment.spec.workspace.sync}
        operations = self.node.errands.values()
        found.update(each.project for each in operations if isinstance(each, SyncFolders))
        if any(isinstance(each, Evacuate) for each in operations):
            # A node can have itself evacuated by saying that it leaves, so this must not open every project.
            found.update(filter(self._has_run_in, self._gateway.state.manifests))
        return found

    def transfers(self) -> set[str]:
        return {each.transfer for each in self.node.errands.values() if isinstance(each, SendFiles)}

    def is_given(self, digest: str) -> bool:
        """Whether a blob is its jobs' code, environment or attachment, or the request of one of its transfers."""
        return digest in self.transfers() or any(
            digest in job.experiment.spec.workspace.blobs
            or digest in job.group.spec.attachments_of(job.cell).values()
            for job in self.jobs()
        )

    def lists_own_outputs(self, digest: str) -> bool:
        """Whether a blob is the manifest of what an attempt of one of its jobs has stored."""
        view = self._gateway.present()
        for job in self.jobs():
            if (store := view.store()).has_stored_outputs(job.experiment.id):
                for attempt in view.attempts(job.group, job.cell, job.cell + 1).get(job.cell, ()):
                    for node in {rank.node for rank in attempt.ranks}:
                        copy = store.stored_outputs(
                            job.experiment.id, job.ref.job or "", attempt.number, node
                        )
                        if copy and copy.manifest == digest:
                            return True
        return False

    def _has_run_in(self, project: str) -> bool:
        state, name = self._gateway.state, self.node.name
        if any(each.spec.project == project and name in each.nodes for each in state.experiments.values()):
            return True
        wanted = Filter(project=project, node=name)
        archived = self._gateway.recorder.store().summaries(wanted, state.last_experiment, state.position)
        return next(archived, None) is not None
