"""Facts about searches and their trials."""

from rota.schemas.base.indices import Ranges
from rota.schemas.journal.facts.attempts import AttemptFact
from rota.schemas.journal.facts.experiments import GroupFact
from rota.schemas.journal.facts.jobs import JobsFact


class TrialSuggested(GroupFact, tag="trial.suggested.v1"):
    """A trial was given its parameters. If it waited only for those, it is queued."""

    index: int
    params: dict[str, str]

    about_indices = "indices"

    @property
    def indices(self) -> Ranges:
        return [(self.index, self.index + 1)]


class TrialPruned(AttemptFact, tag="trial.pruned.v1"):
    """A running trial was judged unpromising by its score at this step. The next fact stops it."""

    step: int
    score: float


class SearchExtended(JobsFact, tag="search.extended.v1"):
    """A search gained these trials, which start as blocked. If its experiment had ended, it has not any more."""

    actor: str

    enters_state = "blocked"

    @property
    def trials(self) -> int:
        return self.indices[-1][1]


AboutSearches = TrialSuggested | TrialPruned | SearchExtended
