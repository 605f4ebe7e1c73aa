"""The life of one rank on this node: prepare, run each task in turn, clear up, report.

    preparing -> waiting <-> running -> finishing -> ended

Everything that a later agent needs is in `course`, and is saved before the keeper or Kafka hears of it.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from rota.agents.errors import DeclinedError, LostInputsError, StartError
from rota.agents.files.workspace import FilesError
from rota.agents.hooks.runner import HookRunner
from rota.agents.keeper.wire import Exited, Forget, Spawn, Started
from rota.agents.ranks.sampling import Readings
from rota.agents.runtimes import environment
from rota.agents.runtimes.base import Action
from rota.agents.runtimes.context import Site
from rota.agents.services import Services
from rota.schemas.base.ids import Reason
from rota.schemas.base.units import format_size
from rota.schemas.messages.reports import MAX_LOST_OUTPUTS, RankEnded, TaskEnded, TaskStarted

log = logging.getLogger(__name__)

SETTLE_SECONDS = 0.25
"""For what a task leaves behind to end by itself, as a `tee` does."""
KILL_AGAIN_SECONDS = 0.5
MAX_MESSAGE_CHARACTERS = 2000
LOG_TAIL_BYTES = 1 << 20
"""How much of the end of a rank's output is kept past the node's `log_cap`, shared among its tasks."""


class Rank:
    def __init__(
        self, services: Services, hooks: HookRunner, site: Site, on_end: Callable[["Rank", RankEnded], None]
    ) -> None:
        """`on_end` must report the end."""
        self.site = site
        self.course = site.course
        self.start = start = site.start
        self.key = (start.job, start.attempt, start.rank)
        self._services = services
        self._hooks = hooks
        self._on_end = on_end
        self._runtime = services.runtimes[start.shape.runtime]
        self._readings = Readings(services.sampler, site)
        self._timer: asyncio.TimerHandle | None = None
        self._is_preparing = False

    def begin(self) -> None:
        """Prepare, and run the first task. Only for a rank that the scheduler has just said it wants."""
        if self.course.phase != "preparing" or self._is_preparing:
            return
        if work := self._hooks.prestart(self.site):
            self._is_preparing = True
            work.add_done_callback(self._prepared)
        else:
            self._hooks.start_periodic(self.site)
            self._run_task()

    def adopt(self) -> None:
        """Carry on where an earlier agent left off, whose last signals may not have got out.

        No timer is set until the keeper says that the task still runs: it may have ended in time.
        """
        course = self.course
        self._runtime.recover(self.site)
        self._readings.watch(adopted=True)
        if course.phase in ("waiting", "running"):
            self._hooks.start_periodic(self.site)
        if course.wrote:
            self._services.shipper.follow(self.site.mark)
        if course.phase == "finishing":
            self._clear_up()
        elif course.phase == "running" and (course.paused_at is not None or course.paused_seconds):
            self._signal("unpause" if course.paused_at is None else "pause")

    def stop(self, reason: Reason, message: str = "", *, at_once: bool = False) -> None:
        course = self.course
        if course.phase in ("preparing", "waiting"):
            self.finish(reason, message)
        elif course.phase == "running":
            course.reason, course.message = reason, message
            if at_once:
                course.kill_at = time.monotonic()
            self._wind_down()

    def pause(self) -> None:
        course = self.course
        if course.paused_at is None and course.reason is None:
            course.paused_at = time.monotonic()
            self._signal("pause")
            self._set_timer()

    def unpause(self) -> None:
        course = self.course
        if course.paused_at is None:
            return
        if course.began_at is not None:
            course.paused_seconds += time.monotonic() - max(course.paused_at, course.began_at)
        course.paused_at = None
        self._signal("unpause")
        self._set_timer()
        if course.phase == "waiting" and course.reason is None:
            self._run_task()

    def set_time_limit(self, seconds: float | None) -> None:
        """A limit that has already passed stops it now. One that is put off far enough warns it again."""
        course = self.course
        if seconds == self._time_limit:
            return
        course.time_limit = seconds or 0.0
        if seconds is None or seconds - (self.start.launch.warn_before or 0) > self._elapsed(
            time.monotonic()
        ):
            course.warned = False
        self._note()
        self._set_timer()

    @property
    def _time_limit(self) -> float | None:
        changed = self.course.time_limit
        return self.start.launch.time_limit if changed is None else changed or None

    def aim_sampler(self, pids: dict[int, list[int]]) -> None:
        if self.course.phase == "running":
            self._runtime.aim(self.site, self._readings.watch(), pids)

    def check_memory(self) -> None:
        limit = self.start.shape.memory_bytes
        over = 0 < limit < self._readings.memory_bytes and not self._runtime.enforces_memory(self.site)
        if over and self.course.phase == "running":
            self.stop(self.course.reason or "oom", self._too_much_memory(), at_once=True)

    def on_started(self, started: Started) -> None:
        self.site.pid = started.pid
        self._report_start(started.time)
        if self.start.gpus:
            self._readings.watch()  # its device time counts from now
        self._set_timer()

    def on_wrote(self) -> None:
        self.course.wrote = True
        self._services.shipper.follow(self.site.mark)

    def on_orphaned(self) -> None:
        if self.course.kill_at is None:
            self._services.loop.call_later(SETTLE_SECONDS, self._end_orphans, self.course.task)

    def on_exited(self, exited: Exited, *, rebooted: bool = False) -> None:
        course = self.course
        verdict = self._runtime.judge(self.site, exited)
        course.wrote |= exited.wrote
        if exited.code is None or verdict.start_error:
            self.finish(course.reason or "start_error", self._on_node(verdict.start_error))
            return
        self._report_end(exited, exited.code)
        if exited.unwritten_bytes:
            course.message = f"{format_size(exited.unwritten_bytes)} of output was lost to a full disk."
        more = exited.code == 0 and course.task + 1 < self.start.launch.task_count
        if course.reason:
            self.finish(course.reason)
        elif verdict.lost or (rebooted and (more or exited.code < 0)):
            self.finish("node_lost", self._on_node(verdict.lost or "the machine was restarted"))
        elif verdict.out_of_memory:
            self.finish("oom", self._too_much_memory())
        elif more:
            course.task += 1
            course.kill_at = course.exit_code = None
            self._run_task()
        else:
            self.finish("signal" if exited.code < 0 else "exit", self._explained(verdict.cause))

    def lose(self, cause: str, *, rebooted: bool = False) -> None:
        """Its task has gone without an exit."""
        if not rebooted:
            self.course.elapsed = self._elapsed(time.monotonic())
        self.course.wrote = True
        self.finish(self.course.reason or "node_lost", self._on_node(cause))

    def refuse(self, error: Exception) -> None:
        if isinstance(error, DeclinedError):
            self.course.declined = error.declined
        elif isinstance(error, LostInputsError):
            self.course.lost_outputs = error.jobs[:MAX_LOST_OUTPUTS]
        self.finish("declined" if self.course.declined else "start_error", self._on_node(str(error)))

    def finish(self, reason: Reason, message: str = "") -> None:
        """No task of this rank is running, and none will."""
        course = self.course
        course.phase, course.reason, course.message = "finishing", reason, message or course.message
        self.site.abandoned = True
        self._set_timer()
        self._services.keeper.send(Forget(self.site.mark))
        self._clear_up()

    def _prepared(self, work: "asyncio.Future[None]") -> None:
        self._is_preparing = False
        error = work.exception()
        if self.course.phase != "preparing":
            self._hooks.poststop(self.site)  # to undo what the hooks made after the rank was stopped
        elif isinstance(error, Exception):
            if not isinstance(error, StartError | FilesError):
                log.error("Preparing %s failed", self.start.job, exc_info=error)
            self.refuse(error)
        else:
            self._hooks.start_periodic(self.site)
            self._run_task()

    def _run_task(self) -> None:
        services, site, course = self._services, self.site, self.course
        self._note()
        if course.paused_at is not None:
            course.phase = "waiting"
            return
        try:
            env = environment.variables(site, services.ledger.header.node, services.settings)
            log_limits = services.log_cap_bytes, max(1024, LOG_TAIL_BYTES // self.start.launch.task_count)
            base = Spawn(site.mark, course.task, [], env, "/", services.shipper.path(site.mark), *log_limits)
            request = self._runtime.spawn(site, base)
        except StartError as error:
            self.refuse(error)
            return
        course.phase, site.pid = "running", None
        services.keeper.send(request)

    def _report_start(self, started_at: float) -> None:
        course = self.course
        if course.starts_reported <= course.task:
            course.starts_reported = course.task + 1
            course.began_at = course.began_at or started_at
            course.elapsed = self._elapsed(started_at)
            self._services.report(
                TaskStarted(*self.key, course.task, [] if course.task else course.warnings[:])
            )
            self._note()

    def _report_end(self, exited: Exited, code: int) -> None:
        course = self.course
        self._report_start(exited.started_at)
        before, course.elapsed = course.elapsed, max(course.elapsed, self._elapsed(exited.time))
        course.exit_code = 128 - code if code < 0 else code
        if course.container is None:  # or these would be the relay's
            course.cpu_seconds = (course.cpu_seconds or 0.0) + exited.cpu_seconds
            course.peak_memory_bytes = max(course.peak_memory_bytes or 0, exited.peak_memory_bytes) or None
        elapsed = round(course.elapsed - before, 6)
        self._services.report(TaskEnded(*self.key, course.task, course.exit_code, elapsed))

    def _end_orphans(self, task: int) -> None:
        if self.course.phase == "running" and self.course.task == task:
            self._wind_down()

    def _wind_down(self) -> None:
        """Send the stop signal, once, and KILL when the grace is over."""
        if self.course.kill_at is None:
            self.course.kill_at = time.monotonic() + self.start.launch.grace
            self._signal("stop")
        self.unpause()
        self._note()
        self._set_timer()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self.course.phase == "running" and (step := self._next_step()):
            self._timer = self._services.loop.call_later(step[0] - time.monotonic(), step[1])

    def _next_step(self) -> tuple[float, Callable[[], None]] | None:
        course, launch = self.course, self.start.launch
        if course.kill_at is not None:
            return course.kill_at, self._kill
        if (
            (time_limit := self._time_limit) is None
            or course.began_at is None
            or course.paused_at is not None
        ):
            return None
        limit_at = course.began_at + course.paused_seconds + time_limit
        if launch.warn_signal and not course.warned:
            return limit_at - (launch.warn_before or 0), self._warn
        return limit_at, lambda: self.stop("timeout")

    def _warn(self) -> None:
        self.course.warned = True
        self._signal("warn")
        self._set_timer()

    def _kill(self) -> None:
        self._signal("kill")
        self._timer = self._services.loop.call_later(KILL_AGAIN_SECONDS, self._kill)

    def _signal(self, action: Action) -> None:
        if self.course.phase == "running":
            for request in self._runtime.signals(self.site, action):
                self._services.keeper.send(request)
        self._note()

    def _clear_up(self) -> None:
        self._note()
        if work := self._hooks.poststop(self.site):
            work.add_done_callback(lambda done: self._end(done.result()))
        else:
            self._end()

    def _end(self, failure: str | None = None) -> None:
        services, course = self._services, self.course
        if failure:
            course.reason, course.exit_code, course.message = "start_error", None, self._on_node(failure)
        ended = RankEnded(*self.key, course.reason or "node_lost", course.exit_code)
        ended.message = course.message[:MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
        ended.elapsed = round(course.elapsed, 6)
        ended.log_bytes = services.shipper.finish(self.site.mark) if course.wrote else 0
        ended.usage, ended.metrics = self._readings.finish()
        ended.warnings, ended.outputs = course.warnings[:], course.outputs
        ended.declined, ended.lost_outputs = course.declined, course.lost_outputs
        course.phase = "ended"
        self._note()
        self._on_end(self, ended)

    def _elapsed(self, now: float) -> float:
        course = self.course
        if course.began_at is None:
            return 0.0
        return max(0.0, min(now, course.paused_at or now) - course.began_at - course.paused_seconds)

    def _note(self) -> None:
        self._services.ledger.note(self.site.mark)
        self._services.changed()

    def _on_node(self, cause: str) -> str:
        return cause and f"On {self._services.ledger.header.node}, {cause.rstrip('.')}."

    def _explained(self, cause: str) -> str:
        return cause and f"Exit code {self.course.exit_code}. {self._on_node(cause)}"

    def _too_much_memory(self) -> str:
        if limit := self.start.shape.memory_bytes:
            return f"It used more than its {format_size(limit)} of memory; raise `memory`."
        return self._on_node("the kernel killed it for want of memory")
