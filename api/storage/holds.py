"""Keep garbage collection from an experiment's blobs while the command that makes it need them is being decided."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress

from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.problems import Problem
from rota.api.storage import uploads
from rota.api.stores import leases
from rota.api.web.context import RequestContext
from rota.projections.live.experiment import Experiment
from rota.schemas.messages.file_operations import RemoveFiles, RemoveOutputs

DELETION_SECONDS = 10.0
"""How long a retry waits for nodes that are still deleting the experiment's files."""


@asynccontextmanager
async def for_submission(context: RequestContext, digests: Collection[str]) -> AsyncIterator[None]:
    """Send `Submit` within this block. Raises Problem if a blob is missing. On success its uploads stop counting."""
    gateway = context.gateway
    # Only these are released. A lease that is taken later belongs to a submission that has yet to come.
    used = await uploads.leases_on(gateway, context.actor.user, digests) if digests else []
    async with _holding(gateway, digests, _not_uploaded):
        yield
    if used:
        with suppress(OSError):  # the experiment is submitted, and the leases expire
            await uploads.release(gateway, used)


@asynccontextmanager
async def for_running_again(context: RequestContext, experiment: Experiment) -> AsyncIterator[None]:
    """Send a retry within this block. Raises Problem if the experiment's code has been collected."""
    history = context.gateway.recorder.history
    if experiment.id in history.removed or experiment.id in history.expired:
        await _wait_for_deletion(context.gateway, experiment)
    async with for_rerun(context, experiment):
        yield


@asynccontextmanager
async def for_rerun(context: RequestContext, experiment: Experiment) -> AsyncIterator[None]:
    """Submit an experiment again within this block. Raises Problem if its code has been collected."""
    gateway, number, digests = context.gateway, experiment.id, experiment.spec.blobs

    def refusal(digest: str) -> Problem:
        if number not in gateway.recorder.history.removed:
            return _not_uploaded(digest)
        return Problem(
            410,
            f"Experiment {number} cannot run again: `rota rm` removed it, and its code and attachments have since "
            "been collected. Submit it again from its folder.",
        )

    async with _holding(gateway, digests, refusal):
        yield


def _not_uploaded(digest: str) -> Problem:
    return Problem(422, f"The experiment's code is not on the gateway; first PUT it to /v1/blobs/{digest}.")


@asynccontextmanager
async def _holding(
    gateway: Gateway, digests: Collection[str], refusal: Callable[[str], Problem]
) -> AsyncIterator[None]:
    if not digests:
        yield
        return
    blobs = gateway.blobs
    name, is_decided = await asyncio.to_thread(leases.hold, blobs, digests), True
    try:
        if missing := await asyncio.to_thread(
            next, (each for each in digests if blobs.size(each) is None), ""
        ):
            raise refusal(missing)
        # A command whose outcome is unknown may still be decided, so its lease is then left to expire.
        is_decided = False
        try:
            yield
        except Problem as problem:
            is_decided = problem.status != 504
            raise
        is_decided = True
    finally:
        if is_decided:
            with suppress(OSError):
                await asyncio.to_thread(blobs.remove, [name])


async def _wait_for_deletion(gateway: Gateway, experiment: Experiment) -> None:
    """A node deletes on a thread of its own, which could take the first files of a job that started meanwhile."""

    def is_deleting() -> bool:
        nodes = filter(None, map(gateway.state.nodes.get, experiment.nodes))
        return any(
            isinstance(operation, RemoveFiles | RemoveOutputs) and operation.experiment == experiment.id
            for node in nodes
            if node.contact == "heard"
            for operation in node.errands.values()
        )

    try:
        with gateway.changes.watch(notify.ANY_FACT) as event:
            async with asyncio.timeout(DELETION_SECONDS):
                while is_deleting():
                    await notify.changed(event)
    except TimeoutError:
        raise Problem(
            409, f"Nodes are still deleting the files of experiment {experiment.id}; try again shortly."
        ) from None
