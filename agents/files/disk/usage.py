"""Measure what Rota occupies on this node."""

import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

from rota.agents.files.disk.layout import BUILT_FOR, Layout
from rota.agents.files.trees import Sizes, names_in
from rota.agents.owner import acting_as
from rota.schemas.base.ids import is_name
from rota.schemas.http.node_disks import DiskUsage, ExperimentUsage


def measure(layout: Layout) -> DiskUsage:
    """Blocks while it walks every folder."""
    sizes, top = Sizes(), layout.folder.path
    experiments: dict[int, ExperimentUsage] = {}

    def of(experiment: int) -> ExperimentUsage:
        return experiments.setdefault(experiment, ExperimentUsage(experiment))

    usage = DiskUsage()
    for name in names_in(layout.settings.outputs_folder):
        path = layout.settings.outputs_folder / name
        if name.isascii() and name.isdigit() and len(name) < 19:
            of(int(name)).outputs = sizes.used(path)
        elif ".history-" in name:
            usage.other += sizes.used(path)
    for recorded in layout.recorded():
        folder, own = recorded.folder, of(recorded.experiment)
        own.folder_users = sorted({*own.folder_users, *filter(is_name, recorded.nodes())})
        for name in names_in(folder.records):
            if name == folder.inputs.name or name.startswith("draft-"):
                own.inputs += sizes.used(folder.records / name)
            else:
                own.outputs += sizes.used(folder.records / name)
        with suppress(OSError), acting_as(recorded.owner):
            beside_outputs = (copy.path for copy in recorded.copies() if copy.path.parent == folder.path)
            copied = min(own.outputs, sum(map(Sizes().used, beside_outputs)))
            own.outputs, own.inputs = own.outputs - copied, own.inputs + copied
    for experiment, path in layout.code():
        of(experiment).code += sizes.used(path)
    for rank_id, start in layout.state_store.starts.copy().items():
        of(int(start.job.partition("/")[0])).logs += sizes.used(layout.folder.logs / str(rank_id))
    usage.experiments = [each for _, each in sorted(experiments.items()) if each.total]
    usage.synced = {project: sizes.used(top / "sync" / project) for project in names_in(top / "sync")}
    _measure_environments(layout.environments, sizes, usage)
    own_state = sizes.used(layout.folder.private) + sizes.used(layout.folder.metrics)
    usage.other += max(0, own_state - sum(each.logs for each in usage.experiments))
    disk = shutil.disk_usage(top)
    usage.free, usage.size = disk.free, disk.used + disk.free
    return usage


def _measure_environments(top: Path, sizes: Sizes, usage: DiskUsage) -> None:
    """uv links the files of its cache into environments. Such a file counts as the first environment's."""
    by_user: Counter[str] = Counter()
    for account in (top / name for name in names_in(top)):
        for name in names_in(account):
            if name != "cache" and (account / name).is_dir():
                by_user[_built_for(account / f"{name}.ready")] += sizes.used(account / name)
        usage.package_cache += sizes.used(account / "cache")
    usage.environments = dict(by_user)


def _built_for(record: Path) -> str:
    with suppress(OSError, ValueError):
        if (text := record.read_text()).startswith(BUILT_FOR):
            return text.removeprefix(BUILT_FOR)
    return ""
