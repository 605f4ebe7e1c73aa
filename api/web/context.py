"""`RequestContext`, which every route handler receives: the request, its caller, and the gateway."""

import hashlib
import hmac
import secrets
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from starlette.requests import HTTPConnection, Request

from rota.api import auth
from rota.api.commands.sender import Done, Envelope
from rota.api.gateway import Gateway
from rota.api.ingest.recorder import KEYED
from rota.api.problems import Problem
from rota.api.queries import time_travel
from rota.api.queries.paging import FilterQuery, bad_cursor
from rota.api.queries.view import ClusterView, resolve_best
from rota.api.stores.history import Filter
from rota.api.web import job_tokens
from rota.projections.live.experiment import Experiment
from rota.schemas import views
from rota.schemas.base.ids import Ref, is_name
from rota.schemas.base.job_tokens import holder_of
from rota.schemas.base.units import format_size, parse_time, quote
from rota.schemas.messages.commands import Action
from rota.schemas.spec.policy import Actor, Token
from rota.schemas.spec.search import BEST_SUFFIX

P = ParamSpec("P")
T = TypeVar("T")

MAX_KEY_CHARACTERS = 256
_CURSOR_PREFIX_LENGTH = 8


class RequestContext:
    """One request and its authenticated caller, with methods to parse it, run queries and send commands."""

    def __init__(self, gateway: Gateway, connection: HTTPConnection, max_bytes: int = 0) -> None:
        self.gateway = gateway
        self.connection = connection
        self._max_bytes = max_bytes
        self._body: bytes | None = None
        self._secret = ""
        self._token: Token | None = None

    @property
    def request(self) -> Request:
        if not isinstance(self.connection, Request):
            raise TypeError("a socket has no request")
        return self.connection

    @property
    def token(self) -> Token:
        if self._token is None:
            raise TypeError("an open route has no token")
        return self._token

    @property
    def actor(self) -> Actor:
        return self.token.actor

    async def sign_in(self, access: auth.Access, secret: str) -> None:
        hashed = auth.hash_of(secret)
        if own := self.gateway.state.credentials.token(hashed):
            token = own
        elif hashed not in self.gateway.state.tokens and (holder := holder_of(secret)):
            token = await job_tokens.find(self.gateway, holder, hashed)
        else:
            token = await self._issued_token(hashed)
        if token.has_expired(now := time.time()):
            expired = views.timestamp(token.expires_at or 0)
            raise Problem(
                401,
                f"The token expired at {expired}; ask an admin for another, and run `rota login`.",
                auth.CHALLENGE,
            )
        auth.require(token.actor, access)
        if not holder_of(secret):
            self.gateway.seen_at[token.actor.user] = now
        self._secret, self._token = secret, token

    async def _issued_token(self, hashed: str) -> Token:
        gateway = self.gateway
        if hashed not in gateway.state.tokens and hashed not in gateway.state.revoked:
            await gateway.follower.sync()
        token = gateway.state.tokens.get(hashed) or gateway.state.credentials.token(hashed)
        if token is None and gateway.follower.broken and hashed not in gateway.state.revoked:
            token = next((own for own in gateway.own_tokens() if own.hash == hashed), None)
        if token is None:
            why = "was revoked" if hashed in gateway.state.revoked else "is not one of this cluster's"
            raise Problem(
                401, f"The token {why}; ask an admin for another, and run `rota login`.", auth.CHALLENGE
            )
        return token

    # Parsing the request

    def path(self, name: str) -> str:
        return str(self.connection.path_params[name])

    def name(self, parameter: str) -> str:
        """A path parameter that names a node, a project or a token. Raises 404 if it is not a valid name."""
        if not is_name(text := self.path(parameter)):
            raise Problem(404, f"There is no {parameter} {quote(text)}; check its spelling.")
        return text

    async def body(self) -> bytes:
        if self._body is None:
            self._body = b"".join([chunk async for chunk in self.chunks()])
        return self._body

    async def chunks(self) -> AsyncIterator[bytes]:
        """Stream the body. Raises 413 as soon as the body is known to exceed the route's limit."""
        size, declared = 0, int(self.request.headers.get("content-length", "0"))
        too_large = Problem(
            413, f"The body is over this route's limit of {format_size(self._max_bytes)}; send less."
        )
        if declared > self._max_bytes:
            raise too_large
        async for chunk in self.request.stream():
            if (size := size + len(chunk)) > self._max_bytes:
                raise too_large
            yield chunk

    def time(self, name: str, text: str | None) -> float | None:
        try:
            return None if text is None else parse_time(text, time.time())
        except ValueError as error:
            raise Problem(422, f"`{name}`: {error}.") from None

    def filter(self, query: FilterQuery, state: str | None, search: str | None = None) -> Filter:
        since, until = self.time("since", query.since), self.time("until", query.until)
        return Filter(self.actor.projects, since, until, query.user, query.project, state, query.node, search)

    def cursor(self, text: str | None) -> str | None:
        """The text that `make_cursor` was given. Raises 422 for a cursor from another timeline.

        After a restore, the same positions and ids mean other things.
        """
        prefix = self.make_cursor("")
        if text is not None and not text.startswith(prefix):
            raise bad_cursor()
        return None if text is None else text.removeprefix(prefix)

    def make_cursor(self, text: str) -> str:
        return f"{self.gateway.state.timeline[:_CURSOR_PREFIX_LENGTH]}.{text}"

    async def ref(self) -> Ref:
        """The experiment and job named in the path. An experiment that the token may not see gives 404."""
        number = await self.experiment_number(self.path("experiment"))
        job = self.connection.path_params.get("job")
        if job is not None and not is_name(Ref.of(number, job).group or ""):
            raise Problem(
                404, f"Experiment {number} has no job {quote(job)}; `rota show {number}` lists them."
            )
        return await self.job_ref(number, job)

    async def job_ref(self, experiment: int, job: str | None) -> Ref:
        """A reference in which `GROUP.best` is replaced by the job that is the best now, or at the time `at`."""
        if job is None or not job.endswith(BEST_SUFFIX):
            return Ref.of(experiment, job)
        at = self.connection.query_params.get("at")
        return await self.run_query(at, False, resolve_best, Ref(experiment, job))

    async def experiment_number(self, text: str) -> int:
        gateway, actor = self.gateway, self.actor
        if text == "last":
            own = Filter(actor.projects, user=actor.user)
            if (last := gateway.recorder.store().last_of(own, gateway.state.last_experiment)) is None:
                raise Problem(
                    404, f"{actor.user} has submitted nothing yet, so there is no `last`; give an id."
                )
            return last
        if not (text.isascii() and text.isdigit() and len(text) <= 15):
            raise Problem(404, f"{quote(text)} is not an experiment; give its number, or `last`.")
        if int(text) > gateway.state.last_experiment:
            await gateway.follower.sync()
        owner = gateway.recorder.owner(int(text))
        if owner is None or not actor.sees(owner[1]):
            raise Problem(404, f"There is no experiment {text}; `rota ls` lists them.")
        return int(text)

    def require_owner(self, experiment: Experiment) -> None:
        if not self.actor.owns(experiment.user, experiment.spec.project):
            raise Problem(403, f"Experiment {experiment.id} is {experiment.user}'s; ask them, or an admin.")

    def require_node(self, instead: str) -> None:
        """Refuse users' tokens on a route for nodes. `instead` names the command that a user would want."""
        if self.actor.role not in ("agent", "admin") or self.actor.projects:
            raise Problem(403, f"This is for nodes, and admins of the whole cluster; use {instead}.")

    # Queries

    async def run_query(
        self,
        at: str | None,
        heavy: bool,
        query_function: Callable[Concatenate[ClusterView, P], T],
        *args: P.args,
        **_: P.kwargs,
    ) -> T:
        """Run a query on the live state, or in a worker process if it is about the past (`at`) or is `heavy`."""
        gateway = self.gateway
        if at is None and not heavy:
            return query_function(gateway.present(), *args, **_)
        position, when = self.instant(at)
        instant = time_travel.Instant(gateway.history_path(), gateway.readings.shared_path(), position, when)
        answer: Any = await self.in_worker(time_travel.answer, instant, query_function, *args)
        return cast(T, answer)

    async def in_worker(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a module-level function in a worker process, after the caller's earlier calls have ended."""
        async with self.gateway.user_workers.take(self.actor):
            return await self.gateway.workers.run(function, *args, **kwargs)

    def instant(self, at: str | None) -> tuple[int, float | None]:
        """The journal position that `at` names, with its time. The time is None if `at` is itself a position."""
        present = self.gateway.present()
        if at is None:
            return present.state.position, present.now
        if at.isascii() and at.isdigit():
            if int(at) > present.state.position:
                raise Problem(
                    422, f"The journal ends at position {present.state.position}; give one up to that."
                )
            return int(at), None
        when = min(self.time("at", at) or 0.0, present.now)
        return present.store().position_at(when), max(when, 0.0)

    # Commands

    async def envelope(self, salt: str = "") -> Envelope:
        """A command's id and metadata. The id derives from the Idempotency-Key, if the request has one.

        A request that sends several commands must give each its own `salt`, so that their ids differ.
        """
        request = self.request
        key = request.headers.get("idempotency-key")
        if not key:
            return self.gateway.commands.envelope(secrets.token_hex(12), self.actor)
        if len(key) > MAX_KEY_CHARACTERS:
            raise Problem(422, f"The Idempotency-Key is over {MAX_KEY_CHARACTERS} characters; use a UUID.")
        command_id = KEYED + auth.hash_of(f"{self.actor.user}\n{salt}\n{key}")[:24]
        fingerprint = hashlib.sha256(f"{request.method} {request.scope['path']}\n".encode(errors="replace"))
        fingerprint.update(request.scope["query_string"])
        fingerprint.update(await self.body())
        return self.gateway.commands.envelope(command_id, self.actor, fingerprint.hexdigest()[:16])

    async def command(self, action: Action, salt: str = "") -> Done:
        envelope = await self.envelope(salt)
        return await self.gateway.commands.send(envelope, envelope.pack(action))

    async def change(self, action: Action) -> views.Changed:
        done = await self.command(action)
        return views.Changed(done.outcome.message, done.outcome.changed, done.position, done.outcome.nodes)

    def derive_secret(self, envelope: Envelope) -> str:
        """A new token secret, which comes out the same if the request is retried with its key, on any gateway."""
        key = self.request.headers.get("idempotency-key") or secrets.token_hex(32)
        return hmac.new(
            self._secret.encode(), f"{envelope.fingerprint} {key}".encode(), "sha256"
        ).hexdigest()[:48]
