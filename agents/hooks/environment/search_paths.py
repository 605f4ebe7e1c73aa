"""Point the entries of PYTHONPATH and the like that led into the submitter's folder at the shipped copy."""

from rota.agents.hooks.base import Hook
from rota.agents.runtimes.context import RankContext
from rota.schemas.spec.experiment import SEARCH_PATHS


class SearchPathsHook(Hook):
    """Rewrites the rank's search paths when its code was shipped."""

    def needs_prestart(self, context: RankContext) -> bool:
        return bool(context.start.workspace.shipped_paths)

    def prestart(self, context: RankContext) -> None:
        start = context.start
        inherited = start.workspace.process_env if start.shape.runtime == "process" else {}
        given = inherited | start.launch.env | start.params
        for name in given.keys() & SEARCH_PATHS:
            context.rank_state.variables[name] = ":".join(map(context.shipped_path, given[name].split(":")))
