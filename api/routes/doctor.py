"""The route of `rota doctor`."""

from functools import cache

from rota.api.doctor.examination import Examiner
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.schemas.http.doctor import Diagnosis

routes = Routes()

_examiner_of = cache(Examiner)


@routes.get("/v1/doctor", "viewer", when_broken=True)
async def doctor(context: RequestContext) -> Diagnosis:
    """Check the cluster as this gateway sees it. Each finding has a severity and a fix; some are for admins only."""
    return await _examiner_of(context.gateway).examine(context.actor)
