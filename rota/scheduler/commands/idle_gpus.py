"""A gateway's report on an attempt's use of its GPUs."""

from rota.projections.live.experiment import Ending
from rota.projections.live.state import State
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.registry import for_admins
from rota.scheduler.lifecycle import attempts, idle_gpus
from rota.schemas.journal.facts import Outcome
from rota.schemas.messages import commands
from rota.schemas.messages.commands import Command

MAX_AGE_SECONDS = 15.0
"""An older report is ignored, as after a failover, since the job may have gone back to work meanwhile."""


@for_admins
def report_gpu_use(state: State, command: Command, action: commands.ReportGpuUse, now: float) -> Decision:
    attempt = state.attempts.get(action.job)
    if attempt is None or attempt.number != action.attempt or abs(now - action.at) > MAX_AGE_SECONDS:
        return Outcome("done", "The report is out of date.")
    verdict = idle_gpus.judge(state, attempt, action, idle_gpus.Demand(state, now), now)
    if isinstance(verdict, Ending):
        yield from attempts.stop(state, attempt, verdict, now)
    elif verdict is not None:
        yield verdict
    return Outcome("done", experiment=attempt.experiment, changed=int(verdict is not None))
