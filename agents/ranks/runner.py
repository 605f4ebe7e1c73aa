"""The life of one rank on this node: prepare, run each task in turn, clean up, report.

    preparing -> waiting <-> running -> finishing -> ended

Everything that a later agent needs is in `rank_state`, which is saved before anything is sent to the keeper or Kafka.
"""

import asyncio
import hashlib
import logging
import signal
import time
from collections.abc import Callable

from rota.agents.errors import DeclinedError, LostInputsError, StartError
from rota.agents.files.workspace import FilesError
from rota.agents.hooks.runner import HookRunner
from rota.agents.keeper import family
from rota.agents.keeper.wire import Exited, Forget, Spawn, Started
from rota.agents.ranks import gpu_share
from rota.agents.ranks.sampling import RankSampling
from rota.agents.runtimes import environment, signal_targets
from rota.agents.runtimes.base import Action
from rota.agents.runtimes.context import RankContext
from rota.agents.services import Services
from rota.agents.shim.launch import Shims
from rota.schemas.base.ids import Reason
from rota.schemas.base.units import format_duration, format_size
from rota.schemas.messages.orders import SendSignal
from rota.schemas.messages.reports import MAX_LOST_OUTPUTS, RankEnded, TaskEnded, TaskStarted

log = logging.getLogger(__name__)

ORPHAN_GRACE_SECONDS = 0.25
"""How long processes that outlive their task, such as a `tee`, may take to end before they are stopped."""
KILL_AGAIN_SECONDS = 0.5
MAX_MESSAGE_CHARACTERS = 2000
LOG_TAIL_BYTES = 1 << 20
"""How much of the end of a rank's output is kept past the node's `log_cap`, shared among its tasks."""


class RankRunner:
    """One rank's state machine. Its methods run on the agent's loop and never block."""

    def __init__(
        self,
        services: Services,
        hooks: HookRunner,
        context: RankContext,
        on_end: Callable[["RankRunner", RankEnded], None],
    ) -> None:
        """`on_end` is called once, when the rank has ended, and must send its report."""
        self.context = context
        self.rank_state = context.rank_state
        self.start = start = context.start
        self.key = (start.job, start.attempt, start.rank)
        self._services = services
        self._hooks = hooks
        self._on_end = on_end
        self._runtime = services.runtimes[start.shape.runtime]
        self._sampling = RankSampling(services.sampler, context)
        self._timer: asyncio.TimerHandle | None = None
        self._is_preparing = False
        self._shims = Shims(services.folder, context) if start.launch.is_interactive else None
        """Set if the task runs in a shim."""
        self._attached = 0
        self._detached_at = 0.0

    def begin(self) -> None:
        """Prepare, and run the first task. Call it only on a fresh order or sync that lists this rank."""
        if self.rank_state.phase != "preparing" or self._is_preparing:
            return
        if work := self._hooks.prestart(self.context):
            self._is_preparing = True
            work.add_done_callback(self._prepared)
        else:
            self._hooks.start_periodic(self.context)
            self._run_task()

    def adopt(self) -> None:
        """Take over a rank from an earlier agent, and repeat its last pause or unpause, which may not have been sent.

        No timer is set until the keeper says that the task still runs: it may have ended in time.
        """
        rank_state = self.rank_state
        self._runtime.recover(self.context)
        self._sampling.watch(adopted=True)
        if rank_state.phase in ("waiting", "running"):
            self._hooks.start_periodic(self.context)
        if rank_state.wrote:
            self._services.shipper.follow(self.context.rank_id)
        if rank_state.phase == "finishing":
            self._clean_up()
        elif rank_state.phase == "running" and (
            rank_state.paused_at is not None or rank_state.paused_seconds
        ):
            self._signal("unpause" if rank_state.paused_at is None else "pause")

    def stop(self, reason: Reason, message: str = "", *, at_once: bool = False) -> None:
        rank_state = self.rank_state
        if rank_state.phase in ("preparing", "waiting"):
            self.finish(reason, message)
        elif rank_state.phase == "running":
            rank_state.reason, rank_state.message = reason, message
            if at_once:
                rank_state.kill_at = time.monotonic()
            self._terminate()

    def pause(self) -> None:
        rank_state = self.rank_state
        if rank_state.paused_at is None and rank_state.reason is None:
            rank_state.paused_at = time.monotonic()
            self._signal("pause")
            self._set_timer()

    def unpause(self) -> None:
        rank_state = self.rank_state
        if rank_state.paused_at is None:
            return
        if rank_state.began_at is not None:
            rank_state.paused_seconds += time.monotonic() - max(rank_state.paused_at, rank_state.began_at)
        rank_state.paused_at = None
        self._detached_at = self._detached_at and time.monotonic()  # no client could attach during the pause
        self._signal("unpause")
        self._set_timer()
        if rank_state.phase == "waiting" and rank_state.reason is None:
            self._run_task()

    def set_time_limit(self, seconds: float | None) -> None:
        """A limit that has already passed stops the rank now. After an extension, its warning may be sent again."""
        rank_state = self.rank_state
        if seconds == self._time_limit:
            return
        rank_state.time_limit = seconds or 0.0
        if seconds is None or seconds - (self.start.launch.warn_before or 0) > self._elapsed(
            time.monotonic()
        ):
            rank_state.warned = False
        self._mark_dirty()
        self._set_timer()

    def send_signal(self, order: SendSignal) -> None:
        rank_state = self.rank_state
        if order.position > rank_state.signalled_position:
            rank_state.signalled_position = order.position
            self._mark_dirty()
            if order.is_warning:
                self._signal("warn")
            elif rank_state.phase == "running" and f"SIG{order.signal}" in signal.Signals.__members__:
                to = signal_targets.audience(order.signal, order.all_processes)
                self._runtime.send_signal(self.context, order.signal, to)

    def prepare_exec(self, command: str | list[str]) -> Spawn:
        """The request that runs a command of `rota exec` as this rank's task would run. May raise StartError."""
        self.rank_state.has_execs = True
        self._mark_dirty()
        argv = environment.exec_command_line(self.context, command)
        base = self._base_request()._replace(rank_id=family.exec_rank_id(self.context.rank_id), argv=argv)
        return self._runtime.spawn(self.context, base)

    def count_attached(self, change: int) -> None:
        """A client has attached to the task (1), or has left (-1)."""
        self._attached += change
        self._detached_at = time.monotonic()
        self._set_timer()

    @property
    def _time_limit(self) -> float | None:
        changed = self.rank_state.time_limit
        return self.start.launch.time_limit if changed is None else changed or None

    def set_sample_targets(self, pids: dict[int, list[int]]) -> None:
        if self.rank_state.phase == "running":
            self._runtime.set_sample_targets(self.context, self._sampling.watch(), pids)

    def check_memory(self, shares_gpu: bool) -> None:
        limit = self.start.shape.memory_bytes
        over = 0 < limit < self._sampling.memory_bytes and not self._runtime.enforces_memory(self.context)
        if over and self.rank_state.phase == "running":
            self.stop(self.rank_state.reason or "oom", self._too_much_memory(), at_once=True)
        cause = gpu_share.excess(self.start.shape, self._sampling.gpu_readings, is_shared=shares_gpu)
        if cause and self.rank_state.phase == "running" and self.rank_state.reason is None:
            self.stop("oom", cause, at_once=True)

    def on_started(self, started: Started) -> None:
        self.context.pid = started.pid
        # A restart of the agent also restarts the detach timeout, to give the client time to return.
        self._detached_at = time.monotonic()
        self._report_start(started.time)
        if self.start.gpus:
            self._sampling.watch()  # the rank's GPU time counts from now
        self._set_timer()

    def on_wrote(self) -> None:
        self.rank_state.wrote = True
        self._services.shipper.follow(self.context.rank_id)

    def on_orphaned(self) -> None:
        if self.rank_state.kill_at is None:
            self._services.loop.call_later(ORPHAN_GRACE_SECONDS, self._end_orphans, self.rank_state.task)

    def on_exited(self, exited: Exited, *, rebooted: bool = False) -> None:
        rank_state = self.rank_state
        from_shim = self._shims and self._shims.task_verdict(exited)
        verdict = from_shim or self._runtime.explain_exit(self.context, exited)
        rank_state.wrote |= exited.wrote
        if exited.code is None or verdict.start_error:
            self.finish(rank_state.reason or "start_error", self._on_node(verdict.start_error))
            return
        self._report_end(exited, exited.code)
        if exited.unwritten_bytes:
            rank_state.message = f"{format_size(exited.unwritten_bytes)} of output was lost to a full disk."
        more = exited.code == 0 and rank_state.task + 1 < self.start.launch.task_count
        if rank_state.reason:
            self.finish(rank_state.reason)
        elif verdict.lost or (rebooted and (more or exited.code < 0)):
            self.finish("node_lost", self._on_node(verdict.lost or "the machine was restarted"))
        elif verdict.out_of_memory:
            self.finish("oom", self._too_much_memory())
        elif more:
            rank_state.task += 1
            rank_state.kill_at = rank_state.exit_code = None
            self._run_task()
        else:
            self.finish("signal" if exited.code < 0 else "exit", self._explained(verdict.cause))

    def lose(self, cause: str, *, rebooted: bool = False) -> None:
        """End the rank as lost: its task has gone, and no exit status was recorded."""
        if not rebooted:
            self.rank_state.elapsed = self._elapsed(time.monotonic())
        self.rank_state.wrote = True
        self.finish(self.rank_state.reason or "node_lost", self._on_node(cause))

    def fail_to_start(self, error: Exception) -> None:
        if isinstance(error, DeclinedError):
            self.rank_state.declined = error.declined
        elif isinstance(error, LostInputsError):
            self.rank_state.lost_outputs = error.jobs[:MAX_LOST_OUTPUTS]
        self.finish("declined" if self.rank_state.declined else "start_error", self._on_node(str(error)))

    def finish(self, reason: Reason, message: str = "") -> None:
        """Run the poststop hooks and report the end. Call it only when no task of this rank is running."""
        rank_state = self.rank_state
        rank_state.phase, rank_state.reason, rank_state.message = (
            "finishing",
            reason,
            message or rank_state.message,
        )
        self.context.abandoned = True
        self._set_timer()
        self._services.keeper.send(Forget(self.context.rank_id))
        self._clean_up()

    def _prepared(self, work: "asyncio.Future[None]") -> None:
        self._is_preparing = False
        error = work.exception()
        if self.rank_state.phase != "preparing":
            self._hooks.poststop(self.context)  # to undo what the hooks made after the rank was stopped
        elif isinstance(error, Exception):
            if not isinstance(error, StartError | FilesError):
                log.error("Preparing %s failed", self.start.job, exc_info=error)
            self.fail_to_start(error)
        else:
            self._hooks.start_periodic(self.context)
            self._run_task()

    def _run_task(self) -> None:
        services, context, rank_state = self._services, self.context, self.rank_state
        self._mark_dirty()
        if rank_state.paused_at is not None:
            rank_state.phase = "waiting"
            return
        try:
            request = self._runtime.spawn(context, self._base_request())
            if self._shims:
                request = self._shims.wrap_task(request)
        except StartError as error:
            self.fail_to_start(error)
            return
        rank_state.phase, context.pid = "running", None
        services.keeper.send(request)

    def _base_request(self) -> Spawn:
        services, context = self._services, self.context
        env = environment.variables(context, services.state_store.header.node, services.settings)
        log_limits = services.log_cap_bytes, max(1024, LOG_TAIL_BYTES // self.start.launch.task_count)
        log_path = services.shipper.path(context.rank_id)
        return Spawn(context.rank_id, self.rank_state.task, [], env, "/", log_path, *log_limits)

    def _report_start(self, started_at: float) -> None:
        rank_state = self.rank_state
        if rank_state.starts_reported <= rank_state.task:
            rank_state.starts_reported = rank_state.task + 1
            rank_state.began_at = rank_state.began_at or started_at
            rank_state.elapsed = self._elapsed(started_at)
            started = TaskStarted(
                *self.key, rank_state.task, [] if rank_state.task else rank_state.warnings[:]
            )
            started.software = None if rank_state.task else rank_state.software
            if not rank_state.task and (secret := rank_state.variables.get("ROTA_TOKEN")):
                started.token = hashlib.sha256(secret.encode()).hexdigest()
            self._services.report(started)
            self._mark_dirty()

    def _report_end(self, exited: Exited, code: int) -> None:
        rank_state = self.rank_state
        self._report_start(exited.started_at)
        before, rank_state.elapsed = rank_state.elapsed, max(rank_state.elapsed, self._elapsed(exited.time))
        rank_state.exit_code = 128 - code if code < 0 else code
        if rank_state.container is None:  # in a container, the keeper measures only the relay process
            rank_state.cpu_seconds = (rank_state.cpu_seconds or 0.0) + exited.cpu_seconds
            rank_state.peak_memory_bytes = (
                max(rank_state.peak_memory_bytes or 0, exited.peak_memory_bytes) or None
            )
        elapsed = round(rank_state.elapsed - before, 6)
        self._services.report(TaskEnded(*self.key, rank_state.task, rank_state.exit_code, elapsed))

    def _end_orphans(self, task: int) -> None:
        if self.rank_state.phase == "running" and self.rank_state.task == task:
            self._terminate()

    def _terminate(self) -> None:
        """Send the stop signal, once, and KILL when the grace period is over."""
        if self.rank_state.kill_at is None:
            self.rank_state.kill_at = time.monotonic() + self.start.launch.grace
            self._signal("stop")
        self.unpause()
        self._mark_dirty()
        self._set_timer()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self.rank_state.phase == "running" and (step := self._next_step()):
            self._timer = self._services.loop.call_later(step[0] - time.monotonic(), step[1])

    def _next_step(self) -> tuple[float, Callable[[], None]] | None:
        rank_state = self.rank_state
        if rank_state.kill_at is not None:
            return rank_state.kill_at, self._kill
        step = self._time_limit_step()
        if self._shims and self._detached_at and not self._attached and rank_state.paused_at is None:
            cancel_at = self._detached_at + self.start.launch.detach_timeout
            if step is None or cancel_at < step[0]:
                return cancel_at, self._cancel_detached
        return step

    def _cancel_detached(self) -> None:
        waited = format_duration(self.start.launch.detach_timeout)
        self.stop("cancelled", f"No client was attached for {waited}, its `detach_timeout`.")

    def _time_limit_step(self) -> tuple[float, Callable[[], None]] | None:
        rank_state, launch = self.rank_state, self.start.launch
        if (
            (time_limit := self._time_limit) is None
            or rank_state.began_at is None
            or rank_state.paused_at is not None
        ):
            return None
        limit_at = rank_state.began_at + rank_state.paused_seconds + time_limit
        if launch.warn_signal and not rank_state.warned:
            return limit_at - (launch.warn_before or 0), self._warn
        return limit_at, lambda: self.stop("timeout")

    def _warn(self) -> None:
        self.rank_state.warned = True
        self._signal("warn")
        self._set_timer()

    def _kill(self) -> None:
        self._signal("kill")
        self._timer = self._services.loop.call_later(KILL_AGAIN_SECONDS, self._kill)

    def _signal(self, action: Action) -> None:
        if self.rank_state.phase == "running":
            to_shim = self._shims and self._shims.task_signals(action)
            for request in to_shim or self._runtime.signals(self.context, action):
                self._services.keeper.send(request)
        if self.rank_state.has_execs and action in ("pause", "unpause"):
            self._runtime.suspend_execs(self.context, action == "pause")
        self._mark_dirty()

    def _clean_up(self) -> None:
        self._mark_dirty()
        if work := self._hooks.poststop(self.context):
            work.add_done_callback(lambda done: self._end(done.result()))
        else:
            self._end()

    def _end(self, failure: str | None = None) -> None:
        services, rank_state = self._services, self.rank_state
        if failure:
            rank_state.reason, rank_state.exit_code, rank_state.message = (
                "start_error",
                None,
                self._on_node(failure),
            )
        ended = RankEnded(*self.key, rank_state.reason or "node_lost", rank_state.exit_code)
        ended.message = rank_state.message[:MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
        ended.elapsed = round(rank_state.elapsed, 6)
        ended.log_bytes = services.shipper.finish(self.context.rank_id) if rank_state.wrote else 0
        ended.usage, ended.metrics = self._sampling.finish()
        ended.not_finite = self._sampling.not_finite
        ended.warnings, ended.outputs = rank_state.warnings[:], rank_state.outputs
        ended.declined, ended.lost_outputs = rank_state.declined, rank_state.lost_outputs
        ended.gpu_fault, ended.self_test = self._on_node(rank_state.gpu_fault), rank_state.self_test
        rank_state.phase = "ended"
        self._mark_dirty()
        self._on_end(self, ended)

    def _elapsed(self, now: float) -> float:
        rank_state = self.rank_state
        if rank_state.began_at is None:
            return 0.0
        return max(
            0.0, min(now, rank_state.paused_at or now) - rank_state.began_at - rank_state.paused_seconds
        )

    def _mark_dirty(self) -> None:
        self._services.state_store.mark_dirty(self.context.rank_id)
        self._services.changed()

    def _on_node(self, cause: str) -> str:
        return cause and f"On {self._services.state_store.header.node}, {cause.rstrip('.')}."

    def _explained(self, cause: str) -> str:
        return cause and f"Exit code {self.rank_state.exit_code}. {self._on_node(cause)}"

    def _too_much_memory(self) -> str:
        if limit := self.start.shape.memory_bytes:
            return f"It used more than its {format_size(limit)} of memory; raise `memory`."
        return self._on_node("the kernel killed it for want of memory")
