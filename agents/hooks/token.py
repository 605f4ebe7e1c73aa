"""The job key `token`: the variables with which a job is a client of its own cluster."""

import sys

from rota.agents.errors import StartError
from rota.agents.hooks.base import Hook
from rota.agents.runtimes.context import RankContext
from rota.agents.runtimes.relayed import own_environment
from rota.schemas.base.job_tokens import TokenHolder, new_secret


class TokenHook(Hook):
    """Makes the rank's secret. It becomes valid when the report of the first task's start brings its hash."""

    def needs_prestart(self, context: RankContext) -> bool:
        return context.start.launch.token

    def prestart(self, context: RankContext) -> None:
        start, gateway = context.start, self.services.workspaces.gateway
        if not gateway.urls:
            raise StartError("the job has `token`, and this node has no gateway; start its agent with --join")
        variables = context.rank_state.variables
        variables["ROTA_URL"] = ",".join(gateway.urls)
        variables["ROTA_TOKEN"] = new_secret(TokenHolder(start.job, start.attempt, start.rank))
        if start.shape.runtime == "process":  # so that a job can run Rota's own code without installing it
            variables["ROTA_PYTHON"] = sys.executable
            variables["ROTA_PYTHONPATH"] = own_environment()["PYTHONPATH"]
        if gateway.authority:
            variables["ROTA_AUTHORITY"] = gateway.authority.read_text()
