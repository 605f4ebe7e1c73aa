"""Run a task as a process on the node."""

import contextlib
import os
import shutil
import signal
import threading
from collections.abc import Callable
from functools import partial

from rota.agents.errors import StartError
from rota.agents.keeper import family
from rota.agents.keeper.wire import Exited, Signal, Spawn
from rota.agents.owner import acting_as
from rota.agents.runtimes import diagnosis, environment, signal_targets
from rota.agents.runtimes.base import Action, Verdict
from rota.agents.runtimes.cgroup import Cgroups
from rota.agents.runtimes.context import RankContext
from rota.agents.samplers.gpu import Gpus
from rota.agents.samplers.sampler import Watch

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
KILL_TIMEOUT_SECONDS = 30.0
_TEST_MEMORY_BYTES = 1 << 30


class ProcessRuntime:
    """The runtime of jobs that name no image or container."""

    def __init__(self, gpus: Gpus, cgroups: Cgroups | None) -> None:
        self._gpus = gpus
        self._cgroups = cgroups
        self._shell = [shutil.which("bash", path=DEFAULT_PATH) or shutil.which("bash") or "/bin/sh"]
        self._language = os.environ.get("LANG") or "C.UTF-8"

    def is_slow(self, context: RankContext) -> bool:
        return self.enforces_memory(context)

    def prepare(self, context: RankContext, tell: Callable[[str], None]) -> None:
        if self._cgroups:
            self._cgroups.make(context.rank_id, context.start.shape.memory_bytes)

    def self_test(self, context: RankContext) -> None:
        if self._cgroups and context.start.shape.memory_bytes:
            self._cgroups.make(context.rank_id, _TEST_MEMORY_BYTES)
            self._cgroups.remove(context.rank_id)

    def recover(self, context: RankContext) -> None:
        """Nothing needs restoring, because this runtime keeps no state per rank."""

    def spawn(self, context: RankContext, base: Spawn) -> Spawn:
        start, account = context.start, context.account
        env = {
            "PATH": DEFAULT_PATH,
            "HOME": account.home,
            "USER": account.name,
            "LANG": self._language,
            **start.workspace.process_env,
            **base.env,
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "CUDA_VISIBLE_DEVICES": ",".join(self._gpus.cuda_names(start.gpus)) if start.gpus else "",
        }
        owner = account.owner
        return base._replace(
            argv=base.argv or environment.command_line(context, base.task, self._shell),
            env=env,
            workdir=context.workdir,
            folder=context.output_dir,
            account=owner and (owner.uid, owner.gid, list(owner.groups)),
            cgroup=str(self._cgroups.path(context.rank_id))
            if self._cgroups and start.shape.memory_bytes
            else None,
        )

    def signals(self, context: RankContext, action: Action) -> list[Signal]:
        rank_id, launch = context.rank_id, context.start.launch
        match action:
            case "stop":
                number = signal.Signals[f"SIG{launch.stop_signal}"]
                if launch.stop_target == "main" and self._stop_main(context, number):
                    return []
                return [Signal(rank_id, number, "group"), Signal(rank_id, number, "strays")]
            case "warn":
                number = signal.Signals[f"SIG{launch.warn_signal}"]
                for pid in signal_targets.handlers(rank_id, context.pid, number):
                    family.send(pid, number)
                return []
            case "unpause":
                return [Signal(rank_id, signal.SIGCONT, "all")]
        # Signal the group first, in one call, so that none of it forks while the other descendants are searched
        # for.
        number = signal.SIGKILL if action == "kill" else signal.SIGSTOP
        return [Signal(rank_id, number, "group"), Signal(rank_id, number, "all")]

    def _stop_main(self, context: RankContext, number: int) -> bool:
        """Send the stop signal to the main process alone.

        False if none handles or ignores it: then signal them all.
        """
        main = signal_targets.main_processes(context.rank_id, context.pid, number)
        for pid in main:
            family.send(pid, number)
        if main:
            arguments = (context.rank_id, main, context.start.launch.grace)
            threading.Thread(target=signal_targets.kill_rest_after, args=arguments, daemon=True).start()
        return bool(main)

    def send_signal(self, context: RankContext, name: str, to: signal_targets.Audience) -> None:
        number, in_shim = signal.Signals[f"SIG{name}"], context.start.launch.is_interactive
        for pid in signal_targets.recipients(context.rank_id, context.pid, number, to, root_is_shim=in_shim):
            family.send(pid, number)

    def suspend_execs(self, context: RankContext, stop: bool) -> None:
        signal_targets.suspend(family.exec_rank_id(context.rank_id), stop)

    def kill_interactive(self, context: RankContext) -> None:
        family.kill_all((family.exec_rank_id(context.rank_id),), KILL_TIMEOUT_SECONDS)

    def port_host(self, context: RankContext) -> str:
        return "localhost"

    def set_sample_targets(self, context: RankContext, watch: Watch, pids: dict[int, list[int]]) -> None:
        watch.pids = pids.get(context.rank_id, []) + pids.get(family.exec_rank_id(context.rank_id), [])

    def enforces_memory(self, context: RankContext) -> bool:
        return self._cgroups is not None and context.start.shape.memory_bytes > 0

    def explain_exit(self, context: RankContext, exited: Exited) -> Verdict:
        limited = self._cgroups if context.start.shape.memory_bytes else None
        if exited.code is None:
            is_about_program = exited.error.startswith("cannot run ")
            return Verdict((is_about_program and self._diagnose(context, exited)) or exited.error)
        if not exited.code:
            return Verdict()
        return Verdict(
            out_of_memory=bool(limited and limited.has_killed(context.rank_id)),
            cause=self._diagnose(context, exited),
        )

    def _diagnose(self, context: RankContext, exited: Exited) -> str:
        start = context.start
        named = diagnosis.scripts_of(environment.task_command(start, exited.task))
        if not (scripts := diagnosis.suspects(named, exited.code)):
            return ""
        search_path = (start.workspace.process_env | start.launch.env | context.rank_state.variables).get(
            "PATH", DEFAULT_PATH
        )
        inspect = partial(diagnosis.inspect_file, workdir=context.workdir, search_path=search_path)
        with contextlib.suppress(StartError, OSError), acting_as(context.account.owner):
            if cause := diagnosis.diagnose(scripts, inspect):
                return cause
            if fault := exited.error and diagnosis.explain_refusal(exited.error, inspect(scripts[0].path)):
                return f"{scripts[0].path[:500]!r} {fault}"
        return ""

    def release(self, context: RankContext) -> None:
        if self._cgroups:
            self._cgroups.remove(context.rank_id)
