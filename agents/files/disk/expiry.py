"""Delete the outputs of some of an experiment's jobs, when their `keep` is over."""

from rota.agents.files.disk.layout import Layout
from rota.agents.files.folders import JobFolder
from rota.agents.files.leases import experiment_lease
from rota.agents.files.trees import names_in
from rota.agents.owner import Owner, acting_as
from rota.fs.removal import remove_tree
from rota.schemas.base.ids import Ref
from rota.schemas.messages.file_operations import RemoveOutputs
from rota.schemas.spec.search import BEST_SUFFIX


def remove_outputs(layout: Layout, operation: RemoveOutputs, owner: Owner | None) -> None:
    """A job may have been retried since the operation was sent. What that attempt writes is kept."""
    number = operation.experiment
    folder = layout.outputs.folder(number, operation.outputs, operation.submitted_at)
    with layout.workspaces.leases.exclusive(experiment_lease(number), None), acting_as(owner):
        if (top := folder.find()).is_symlink():
            return
        starts = (start.job.partition("/") for start, _ in layout.live_ranks())
        running = {job for experiment, _, job in starts if experiment == str(number)}
        layout.outputs.forget(number)
        kept = (name.removeprefix("kept-") for name in names_in(folder.records) if name.startswith("kept-"))
        for name in sorted({*names_in(top), *kept} - running - {"", ".", "..", *operation.spare}):
            group = Ref.of(0, name).group or ""
            if (last := operation.jobs.get(name, operation.jobs.get(group))) is not None:
                with folder.locked("replace"):
                    _remove_job(JobFolder(folder, name, top / name), last)
            elif operation.loose_files and not running and group not in operation.groups:
                remove_tree(top / name)
        for link in (top / name for name in names_in(top) if name.endswith(BEST_SUFFIX)):
            if link.is_symlink() and not link.exists():
                link.unlink()


def _remove_job(job: JobFolder, last_attempt: int) -> None:
    record = job.read()
    if record and max([record.running, *(source.attempt for source in record.sources)]) > last_attempt:
        return
    for path in (job.path, job.kept, job.record_path):
        remove_tree(path)
