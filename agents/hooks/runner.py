"""The order of the hooks, and running them for a rank."""

import asyncio
import logging
import time

from rota.agents.errors import StartError
from rota.agents.files.leases import experiment_lease
from rota.agents.hooks.attachments import AttachmentsHook
from rota.agents.hooks.base import Hook
from rota.agents.hooks.code import CodeHook
from rota.agents.hooks.environment.build import EnvironmentHook
from rota.agents.hooks.environment.search_paths import SearchPathsHook
from rota.agents.hooks.environment.setup import SetupHook
from rota.agents.hooks.environment.submitter import SubmitterEnvironmentHook
from rota.agents.hooks.experiment_folder import ExperimentFolderHook
from rota.agents.hooks.faults import FaultsHook
from rota.agents.hooks.inputs import InputsHook
from rota.agents.hooks.interactive import InteractiveHook
from rota.agents.hooks.outputs import OutputsHook
from rota.agents.hooks.resume import ResumeHook
from rota.agents.hooks.runtime import RuntimeHook
from rota.agents.hooks.software import SoftwareHook
from rota.agents.hooks.sync import SyncHook
from rota.agents.hooks.token import TokenHook
from rota.agents.hooks.working_folder import FolderHook
from rota.agents.runtimes.context import RankContext
from rota.agents.services import Services
from rota.agents.threads import in_thread

log = logging.getLogger(__name__)

RECHECK_SECONDS = 0.1
"""How long the finding that a grid's jobs need no prestart hook is used without asking the hooks again."""

HOOKS: tuple[type[Hook], ...] = (
    OutputsHook,
    FolderHook,
    ExperimentFolderHook,
    CodeHook,
    SyncHook,
    InputsHook,
    ResumeHook,
    SearchPathsHook,
    EnvironmentHook,
    SetupHook,
    SubmitterEnvironmentHook,
    AttachmentsHook,
    TokenHook,
    FaultsHook,
    RuntimeHook,
    SoftwareHook,
    InteractiveHook,
)
"""`prestart` runs in this order, and `poststop` in reverse, so outputs are stored last."""


class HookRunner:
    """Runs the hooks that a rank needs, off the agent's loop."""

    def __init__(self, services: Services) -> None:
        self._loop = services.loop
        self._leases = services.workspaces.leases
        self._hooks = [kind(services) for kind in HOOKS]
        self._periodic = [hook for hook in self._hooks if type(hook).period is not Hook.period]
        self._after = [
            hook for hook in self._hooks[::-1] if type(hook).needs_poststop is not Hook.needs_poststop
        ]
        self._last_plain: tuple[object, ...] = ()
        """The settings of the last rank that needed no prestart hook. The next job of a grid has the same."""
        self._last_plain_until = 0.0

    def prestart(self, context: RankContext) -> "asyncio.Future[None] | None":
        """Run the prestart hooks on a thread. None if none is needed. The first hook to fail fails the future."""
        start, now = context.start, time.monotonic()
        settings = (
            context.experiment,
            start.launch,
            start.shape,
            start.inputs_revision,
            start.resume,
            start.attachments,
        )
        if now < self._last_plain_until and settings == self._last_plain:
            return None
        if hooks := [hook for hook in self._hooks if hook.needs_prestart(context)]:
            return in_thread(lambda: self._prestart(hooks, context))
        self._last_plain, self._last_plain_until = settings, now + RECHECK_SECONDS
        return None

    def start_periodic(self, context: RankContext) -> None:
        """Schedule each hook's periodic calls, which stop when the rank does."""
        for hook in self._periodic:
            if seconds := hook.period(context):
                self._schedule(hook, context, seconds)

    def poststop(self, context: RankContext) -> "asyncio.Future[str | None] | None":
        """Run the poststop hooks on a thread. None if none is needed. A result is why the rank must now fail."""
        hooks = [hook for hook in self._after if hook.needs_poststop(context)]
        return in_thread(lambda: _poststop(hooks, context)) if hooks else None

    def _prestart(self, hooks: list[Hook], context: RankContext) -> None:
        try:
            with self._leases.shared(experiment_lease(context.experiment)):
                for hook in hooks:
                    if not context.abandoned:
                        hook.prestart(context)
        except OSError as error:
            place = error.filename or "the job"
            raise StartError(f"cannot prepare {place}: {error.strerror or error}") from None

    def _schedule(self, hook: Hook, context: RankContext, seconds: float) -> None:
        def call() -> None:
            if not context.abandoned:
                in_thread(lambda: hook.periodic(context)).add_done_callback(again)

        def again(done: "asyncio.Future[None]") -> None:
            if error := done.exception():
                log.error("%s failed for %s", type(hook).__name__, context.start.job, exc_info=error)
            self._loop.call_later(seconds, call)

        self._loop.call_later(seconds, call)


def _poststop(hooks: list[Hook], context: RankContext) -> str | None:
    """Run every hook, even after one fails. Returns why a rank that succeeded must fail, or None."""
    failure = None
    for hook in hooks:
        try:
            hook.poststop(context)
        except StartError as error:
            failure = failure or f"the job ran, but {error}"
        except Exception:
            log.exception("%s failed after %s", type(hook).__name__, context.start.job)
    return failure if context.rank_state.has_succeeded else None
