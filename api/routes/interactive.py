"""Routes that reach into running jobs without a lasting connection: reading their stacks, and sending a signal."""

import asyncio

from msgspec import Struct
from starlette.websockets import WebSocketDisconnect

from rota.api.problems import Problem
from rota.api.routes.controls import control
from rota.api.routes.experiments import REF
from rota.api.web import tunnels
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.schemas import views
from rota.schemas.base import codec
from rota.schemas.base.bounds import Count, Sentence
from rota.schemas.base.signals import parse_signal
from rota.schemas.http.tunnel_frames import Kind, unpack
from rota.schemas.messages import commands

routes = Routes()

STACK_TIMEOUT_SECONDS = 60.0


class SignalRequest(Struct, forbid_unknown_fields=True):
    """A signal's name, such as `USR1`, and who gets it. A null `rank` stands for every rank."""

    signal: Sentence
    rank: Count | None = None
    all_processes: bool = False


class StackRequest(Struct, forbid_unknown_fields=True):
    """The rank whose stacks to read. Null stands for every rank."""

    rank: Count | None = None


@routes.post(f"{REF}/signal")
async def send_signal(context: RequestContext, body: SignalRequest) -> views.Changed:
    """Send a signal to the running jobs."""
    try:
        name = parse_signal(body.signal)
    except ValueError as error:
        raise Problem(422, f"{error}.") from None
    return await control(
        context, commands.SendSignal, signal=name, rank=body.rank, all_processes=body.all_processes
    )


@routes.post(f"{REF}/stack")
async def read_stacks(context: RequestContext, body: StackRequest) -> views.Stacks:
    """Read the Python stacks of a running job's processes, and group those that are identical."""
    grouped: dict[tuple[views.StackFrame, ...], list[views.StackThread]] = {}
    problems: list[views.StackProblem] = []

    async def read(rank: int) -> None:
        sentences: dict[str, None] = {}
        try:
            async with asyncio.timeout(STACK_TIMEOUT_SECONDS):
                socket = await entry.socket_of(rank)
                while (frame := unpack(await socket.receive()))[0] != Kind.EXIT:
                    if frame[0] == Kind.STDOUT:
                        stack = codec.decode(frame[2], views.Stack)
                        grouped.setdefault(tuple(stack.frames), []).extend(stack.threads)
                    elif frame[0] == Kind.ERROR:
                        raise Problem(frame[1], frame[2].decode(errors="replace"))
                    else:
                        sentences[frame[2].decode(errors="replace")] = None
        except Problem as problem:
            sentences[problem.detail] = None
        except (TimeoutError, WebSocketDisconnect):
            sentences["The node did not finish its answer; try again."] = None
        problems.extend(views.StackProblem(rank, entry.ranks[rank].node, sentence) for sentence in sentences)

    async with tunnels.entering(context, await context.ref(), "stack", rank=body.rank) as entry:
        await asyncio.gather(*map(read, entry.ranks))
    stacks = [
        views.Stack(list(frames), sorted(threads, key=lambda thread: (thread.rank, thread.pid)))
        for frames, threads in grouped.items()
    ]
    job = next(iter(entry.ranks.values())).job
    return views.Stacks(job, sorted(stacks, key=_order), sorted(problems, key=lambda problem: problem.rank))


def _order(stack: views.Stack) -> tuple[bool, int, int, int]:
    ranks, first = {thread.rank for thread in stack.threads}, stack.threads[0]
    return not any(thread.main for thread in stack.threads), len(ranks), first.rank, first.pid
