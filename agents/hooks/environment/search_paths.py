"""Point the entries of PYTHONPATH and the like that led into the submitter's folder at the shipped copy."""

from rota.agents.hooks.base import Hook
from rota.agents.runtimes.context import Site
from rota.schemas.spec.experiment import SEARCH_PATHS


class SearchPathsHook(Hook):
    def needs_prestart(self, site: Site) -> bool:
        return bool(site.start.workspace.shipped_paths)

    def prestart(self, site: Site) -> None:
        start = site.start
        inherited = start.workspace.process_env if start.shape.runtime == "process" else {}
        given = inherited | start.launch.env | start.params
        for name in given.keys() & SEARCH_PATHS:
            site.course.variables[name] = ":".join(map(site.shipped_path, given[name].split(":")))
