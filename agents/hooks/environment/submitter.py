"""Warn when the submitter's virtual or conda environment is not on this node."""

from rota.agents.hooks.base import Hook
from rota.agents.hooks.probe import PathProbe
from rota.agents.runtimes.context import RankContext
from rota.agents.services import Services

# A virtual environment on a shared disk is of no use where the interpreter that it links to is missing.
_PATHS_TO_CHECK = {"VIRTUAL_ENV": "bin/python", "CONDA_PREFIX": "."}


class SubmitterEnvironmentHook(Hook):
    """Checks for the VIRTUAL_ENV or CONDA_PREFIX that a job inherits from its submitter."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._probe = PathProbe()

    def needs_prestart(self, context: RankContext) -> bool:
        return not all(self._probe.was_found(context, path) for path in _paths(context).values())

    def prestart(self, context: RankContext) -> None:
        for name, path in _paths(context).items():
            if problem := self._probe.problem(context, path, context.account.owner):
                self.warn(
                    context,
                    f"The submitter's {name}, {context.start.workspace.process_env[name]}, is missing on "
                    f"{self.services.state_store.header.node} ({path.removesuffix('/.')}: {problem}), so the job gets "
                    "the node's own Python. Add `environment: requirements.txt` to build one on each node.",
                )


def _paths(context: RankContext) -> dict[str, str]:
    """For each variable that the job takes from its submitter, a path that shows the environment is here."""
    start = context.start
    if start.shape.runtime != "process" or start.launch.environment:
        return {}
    inherited = start.workspace.process_env
    return {
        name: f"{inherited[name]}/{inside}"
        for name, inside in _PATHS_TO_CHECK.items()
        if inherited.get(name) and name not in start.launch.env
    }
