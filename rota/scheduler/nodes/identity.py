"""Whether a record speaks for the node that it names, and which of its reports are that node's to make."""

from msgspec.structs import replace

from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.commands.credentials import NEW_JOIN_TOKEN
from rota.schemas.base.ids import Ref
from rota.schemas.messages.file_operations import Evacuate
from rota.schemas.messages.reports import OutputsStored, RankEnded, Report, Reports, TaskStarted


def refusal(state: State, record: Reports) -> str | None:
    """Why the record's credential, or its lack of one, does not let it speak for its node."""
    name, credentials = record.node, state.credentials
    if standing := credentials.standing.get(name):
        if record.credential == standing.id:
            return None
        return f"{name} has a credential of its own, which this agent lacks: give this one another --name."
    if name in credentials.revoked:
        return f"An admin revoked the node {name}: to let it in again, {NEW_JOIN_TOKEN}."
    if record.credential:
        return f"The credential of {name} has ended: restart its agent."
    if credentials.shared == "open" or name in state.nodes:
        return None
    return f"The shared credential admits no new node: upgrade Rota on {name}, and {NEW_JOIN_TOKEN}."


def confined(state: State, node: Node, report: Report) -> Report | None:
    """A report without its claims about what is not the node's. None if nothing is left of it.

    The handlers of reports themselves ignore those about a rank that the node does not run.
    """
    if type(report) is TaskStarted and report.token and (attempt := state.attempts.get(report.job)):
        # A token acts as the job's owner, so a node may register one only where the owner asked for it.
        return report if state.group_of(attempt).spec.launch.token else replace(report, token=None)
    if type(report) is RankEnded and report.lost_outputs and (attempt := state.attempts.get(report.job)):
        inputs = state.group_of(attempt).spec.inputs or ()
        sources = {str(each) for each in (attempt.experiment, *(each.experiment for each in inputs))}
        return replace(
            report, lost_outputs=[job for job in report.lost_outputs if job.partition("/")[0] in sources]
        )
    if type(report) is OutputsStored and report.errand is not None:
        is_evacuating = isinstance(node.errands.get(report.errand), Evacuate)
        return report if is_evacuating and _may_have_run(state, node, report.job) else None
    return report


def _may_have_run(state: State, node: Node, job: str) -> bool:
    """An archived experiment's nodes are not known here. Readers use a copy only if its node ran the attempt."""
    try:
        number = Ref.parse(job).experiment
    except ValueError:
        return False
    experiment = state.experiments.get(number)
    return node.name in experiment.nodes if experiment else number <= state.last_experiment
