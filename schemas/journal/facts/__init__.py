"""Facts: the events that the journal holds. They are kept for ever, so a type never changes its meaning.

A type may gain a field with a default. Any other change is a new version, which `apply` reads beside the old.
Each module holds one subject, and ends with the union of its facts.
"""

from rota.schemas.journal.facts.attempts import *
from rota.schemas.journal.facts.base import *
from rota.schemas.journal.facts.cluster import *
from rota.schemas.journal.facts.credentials import *
from rota.schemas.journal.facts.experiments import *
from rota.schemas.journal.facts.jobs import *
from rota.schemas.journal.facts.nodes import *
from rota.schemas.journal.facts.notifications import *
from rota.schemas.journal.facts.schedules import *
from rota.schemas.journal.facts.seals import *
from rota.schemas.journal.facts.searches import *
from rota.schemas.journal.facts.storage import *

Fact = (
    AboutCluster
    | AboutExperiments
    | AboutJobs
    | AboutAttempts
    | AboutSearches
    | AboutNodes
    | AboutCredentials
    | AboutStorage
    | AboutNotifications
    | AboutSeals
    | AboutSchedules
)
