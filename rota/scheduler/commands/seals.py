"""Publishing a seal of the journal."""

from rota.projections.live.state import State
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.registry import for_admins
from rota.schemas.base.seals import Seal
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Outcome
from rota.schemas.messages import commands
from rota.schemas.messages.commands import Command


@for_admins
def publish(state: State, command: Command, action: commands.PublishSeal, now: float) -> Decision:
    try:
        seal = Seal.parse(action.seal)
    except ValueError as error:
        return Outcome("invalid", f"Nothing was published: {error}.")
    if seal.position > state.position:
        return Outcome("invalid", f"The journal has no fact {seal.position} yet: seal an earlier position.")
    yield facts.JournalSealed(now, str(seal), seal.position)
    return Outcome("done", f"Published the seal of {seal.position} facts.")
