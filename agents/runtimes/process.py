"""Run a task as a process on the node."""

import contextlib
import os
import shutil
import signal
import threading
from functools import partial

from rota.agents.errors import StartError
from rota.agents.keeper import family
from rota.agents.keeper.wire import Exited, Signal, Spawn
from rota.agents.owner import acting_as
from rota.agents.runtimes import diagnosis, environment, signal_targets
from rota.agents.runtimes.base import Action, Verdict
from rota.agents.runtimes.cgroup import Cgroups
from rota.agents.runtimes.context import Site
from rota.agents.samplers.gpu import Gpus
from rota.agents.samplers.sampler import Watch

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class ProcessRuntime:
    def __init__(self, gpus: Gpus, cgroups: Cgroups | None) -> None:
        self._gpus = gpus
        self._cgroups = cgroups
        self._shell = [shutil.which("bash", path=DEFAULT_PATH) or shutil.which("bash") or "/bin/sh"]
        self._language = os.environ.get("LANG") or "C.UTF-8"

    def is_slow(self, site: Site) -> bool:
        return self.enforces_memory(site)

    def prepare(self, site: Site) -> None:
        if self._cgroups:
            self._cgroups.make(site.mark, site.start.shape.memory_bytes)

    def recover(self, site: Site) -> None:
        """Nothing is held in memory."""

    def spawn(self, site: Site, base: Spawn) -> Spawn:
        start, account = site.start, site.account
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
            argv=environment.command_line(site, base.task, self._shell),
            env=env,
            workdir=site.workdir,
            folder=site.output_dir,
            account=owner and (owner.uid, owner.gid, list(owner.groups)),
            cgroup=str(self._cgroups.path(site.mark)) if self._cgroups and start.shape.memory_bytes else None,
        )

    def signals(self, site: Site, action: Action) -> list[Signal]:
        mark, launch = site.mark, site.start.launch
        match action:
            case "stop":
                number = signal.Signals[f"SIG{launch.stop_signal}"]
                if launch.stop_target == "main" and self._stop_main(site, number):
                    return []
                return [Signal(mark, number, "group"), Signal(mark, number, "strays")]
            case "warn":
                number = signal.Signals[f"SIG{launch.warn_signal}"]
                for pid in signal_targets.handlers(mark, site.pid, number):
                    family.send(pid, number)
                return []
            case "unpause":
                return [Signal(mark, signal.SIGCONT, "all")]
        # The group first, all at once, so that none of it forks while the others are looked for.
        number = signal.SIGKILL if action == "kill" else signal.SIGSTOP
        return [Signal(mark, number, "group"), Signal(mark, number, "all")]

    def _stop_main(self, site: Site, number: int) -> bool:
        """False if there is no main process that would act on the signal, and so no reason to spare the others."""
        main = signal_targets.main_processes(site.mark, site.pid, number)
        for pid in main:
            family.send(pid, number)
        if main:
            arguments = (site.mark, main, site.start.launch.grace)
            threading.Thread(target=signal_targets.kill_rest_after, args=arguments, daemon=True).start()
        return bool(main)

    def aim(self, site: Site, watch: Watch, pids: dict[int, list[int]]) -> None:
        watch.pids = pids.get(site.mark, [])

    def enforces_memory(self, site: Site) -> bool:
        return self._cgroups is not None and site.start.shape.memory_bytes > 0

    def judge(self, site: Site, exited: Exited) -> Verdict:
        limited = self._cgroups if site.start.shape.memory_bytes else None
        if exited.code is None:
            is_about_program = exited.error.startswith("cannot run ")
            return Verdict((is_about_program and self._diagnose(site, exited)) or exited.error)
        if not exited.code:
            return Verdict()
        return Verdict(
            out_of_memory=bool(limited and limited.has_killed(site.mark)), cause=self._diagnose(site, exited)
        )

    def _diagnose(self, site: Site, exited: Exited) -> str:
        start = site.start
        named = diagnosis.scripts_of(environment.task_command(start, exited.task))
        if not (scripts := diagnosis.suspects(named, exited.code)):
            return ""
        search_path = (start.workspace.process_env | start.launch.env | site.course.variables).get(
            "PATH", DEFAULT_PATH
        )
        inspect = partial(diagnosis.inspect_file, workdir=site.workdir, search_path=search_path)
        with contextlib.suppress(StartError, OSError), acting_as(site.account.owner):
            if cause := diagnosis.diagnose(scripts, inspect):
                return cause
            if fault := exited.error and diagnosis.explain_refusal(exited.error, inspect(scripts[0].path)):
                return f"{scripts[0].path[:500]!r} {fault}"
        return ""

    def release(self, site: Site) -> None:
        if self._cgroups:
            self._cgroups.remove(site.mark)
