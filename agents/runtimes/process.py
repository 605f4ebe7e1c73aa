"""Run a task as a process on the node."""

import os
import shutil
import signal

from rota.agents import environment
from rota.agents.keeper.wire import Exited, Signal, Spawn
from rota.agents.runtimes.cgroup import Cgroups
from rota.agents.runtimes.contract import Action, Verdict
from rota.agents.samplers.gpu import Gpus
from rota.agents.samplers.sampler import Watch
from rota.agents.site import Site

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
            argv=environment.command_line(start, base.task, self._shell),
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
                return [Signal(mark, number, "group"), Signal(mark, number, "strays")]
            case "warn":
                return [Signal(mark, signal.Signals[f"SIG{launch.warn_signal}"], "group")]
            case "unpause":
                return [Signal(mark, signal.SIGCONT, "all")]
        # The group first, all at once, so that none of it forks while the others are looked for.
        number = signal.SIGKILL if action == "kill" else signal.SIGSTOP
        return [Signal(mark, number, "group"), Signal(mark, number, "all")]

    def aim(self, site: Site, watch: Watch, pids: dict[int, list[int]]) -> None:
        watch.pids = pids.get(site.mark, [])

    def enforces_memory(self, site: Site) -> bool:
        return self._cgroups is not None and site.start.shape.memory_bytes > 0

    def judge(self, site: Site, exited: Exited) -> Verdict:
        limited = self._cgroups if site.start.shape.memory_bytes else None
        return Verdict(exited.error, bool(exited.code and limited and limited.has_killed(site.mark)))

    def release(self, site: Site) -> None:
        if self._cgroups:
            self._cgroups.remove(site.mark)
