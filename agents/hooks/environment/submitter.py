"""Warn when the submitter's virtual or conda environment is not on this node."""

from rota.agents.hooks.base import Hook
from rota.agents.hooks.probe import PathProbe
from rota.agents.runtimes.context import Site
from rota.agents.services import Services

# A virtual environment on a shared disk is of no use where the interpreter that it links to is missing.
_PROOFS = {"VIRTUAL_ENV": "bin/python", "CONDA_PREFIX": "."}


class SubmitterEnvironmentHook(Hook):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._probe = PathProbe()

    def needs_prestart(self, site: Site) -> bool:
        return not all(self._probe.was_found(site, path) for path in _paths(site).values())

    def prestart(self, site: Site) -> None:
        for name, path in _paths(site).items():
            if problem := self._probe.problem(site, path, site.account.owner):
                self.warn(
                    site,
                    f"The submitter's {name}, {site.start.workspace.process_env[name]}, is missing on "
                    f"{self.services.ledger.header.node} ({path.removesuffix('/.')}: {problem}), so the job gets "
                    "the node's own Python. Add `environment: requirements.txt` to build one on each node.",
                )


def _paths(site: Site) -> dict[str, str]:
    """For each variable that the job takes from its submitter, a path that shows the environment is here."""
    start = site.start
    if start.shape.runtime != "process" or start.launch.environment:
        return {}
    inherited = start.workspace.process_env
    return {
        name: f"{inherited[name]}/{proof}"
        for name, proof in _PROOFS.items()
        if inherited.get(name) and name not in start.launch.env
    }
