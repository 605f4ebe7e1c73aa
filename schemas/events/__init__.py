"""The `data` of each public event. Outside programs rely on these shapes, so a type only ever gains fields.

Every field is always present. Sizes are bytes, durations are seconds, and times are RFC 3339 in UTC.
`python -m rota.schemas.event_schemas` writes the JSON Schemas in `json/` from these modules.
"""

from msgspec import Struct

from rota.schemas.events.attempts import *
from rota.schemas.events.base import *
from rota.schemas.events.cluster import *
from rota.schemas.events.credentials import *
from rota.schemas.events.experiments import *
from rota.schemas.events.nodes import *
from rota.schemas.events.notifications import *
from rota.schemas.events.schedules import *
from rota.schemas.events.seals import *
from rota.schemas.events.storage import *

DATA: dict[str, type[Struct]] = {
    **CLUSTER_DATA,
    **EXPERIMENT_DATA,
    **ATTEMPT_DATA,
    **NODE_DATA,
    **CREDENTIAL_DATA,
    **STORAGE_DATA,
    **NOTIFICATION_DATA,
    **SEAL_DATA,
    **SCHEDULE_DATA,
}
