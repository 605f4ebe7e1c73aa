"""The command of each rank of a Slurm job.

Rank 0 of a batch job runs the script. Every other rank only holds its node for job steps. Rota signals the supervisor
alone, which passes each signal on by Slurm's rules.
"""

import json
import os
import signal
import sys
import time
from contextlib import suppress

from rota.slurm.install import write_commands
from rota.slurm.node import job, processes
from rota.slurm.node.job import Allocation, Submitted
from rota.slurm.syntax.file_names import file_name, open_output
from rota.slurm.syntax.job_ids import raw_id

POLL_SECONDS = 0.2
LEASE_TIMEOUT_SECONDS = 120.0
"""How long a job of salloc or srun waits for that client to come for it."""
COPY_BYTES = 1 << 20
_NAMES = ("CHLD", "TERM", "HUP", "INT", "QUIT", "USR1", "USR2", job.WARNING_SIGNAL)
_SIGNALS = [signal.Signals[f"SIG{name}"] for name in _NAMES]


class Supervisor:
    """One rank's main process."""

    def __init__(self) -> None:
        with open(os.environ[job.JOB_VARIABLE], "rb") as file:
            self._submitted: Submitted = json.load(file)
        self._rank = int(os.environ.get("RANK", "0"))
        self._variables = self._submitted["variables"].copy()
        self._started_at = time.time()
        self._is_stopping = False
        self._errors: int | None = None
        self._followed: list[int] = []
        """The script's output files, open for reading, which are copied to the job's log."""

    def run(self) -> int:
        """Returns the script's exit code, or the negated number of the signal that ended it."""
        self._describe_job()
        if self._rank > 0:
            while not self._is_stopping:
                self._handle_signal()
            code = 0
        elif self._submitted["script"] is None:
            code = self._hold_for_client()
        else:
            code = self._run_script(self._submitted["script"])
        processes.terminate(processes.tasks())
        while self._is_stopping and processes.tasks():  # Rota kills them after the grace period
            self._handle_signal()
        self._copy_output()
        return code

    def _describe_job(self) -> None:
        environ, variables = os.environ, self._variables
        if task := environ.get("SLURM_ARRAY_TASK_ID"):
            variables |= {"SLURM_ARRAY_TASK_ID": task, "SLURM_ARRAY_JOB_ID": environ["ROTA_EXPERIMENT"]}
        allocation = Allocation(
            ref=f"{environ['ROTA_EXPERIMENT']}/{environ['ROTA_JOB']}",
            id=str(raw_id(int(environ["ROTA_EXPERIMENT"]), int(task) if task else None)),
            nodes=[environ["ROTA_NODE"]],
            cpus=int(variables["SLURM_CPUS_ON_NODE"]),
            gpus=int(variables.get("SLURM_GPUS_ON_NODE", 0)),
            rank=self._rank,
            node_env=job.node_env(),
        )
        if (
            self._submitted["asks_gateway"]
            or self._submitted["corresponding"]
            or environ["ROTA_ATTEMPT"] != "1"
        ):
            import site

            site.main()  # for the SDK's libraries
            from rota.slurm.node import placement

            variables |= placement.complete(allocation, self._submitted["corresponding"], task)
        variables |= {
            "SLURMD_NODENAME": environ["ROTA_NODE"],
            "SLURM_JOB_START_TIME": str(int(self._started_at)),
            "SLURM_JOB_UID": str(os.getuid()),
            "SLURM_JOB_GID": str(os.getgid()),
            **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"), "0"),
        }
        if limit := self._submitted["time_limit"]:
            variables["SLURM_JOB_END_TIME"] = str(int(self._started_at) + limit)
        self._variables = job.allocation_variables(variables, allocation)
        with open(allocation["node_env"][job.ALLOCATION_VARIABLE], "w") as file:
            json.dump(allocation, file)

    def _run_script(self, script: str) -> int:
        submitted = self._submitted
        env = job.on_this_node(submitted["env"] | self._variables) | {"PWD": os.getcwd()}
        with open(path := f"{job.own_folder()}/slurm_script", "wb") as file:
            file.write(os.fsencode(script))
        os.chmod(path, 0o700)
        if {"-l", "--login"} & set(script.partition("\n")[0].split()):
            _keep_commands_on_path(env)
        os.umask(submitted["umask"])
        names = [file_name(submitted[stream], env) for stream in ("output", "error")]
        opened = {name: open_output(name, append=submitted["append"]) for name in dict.fromkeys(names)}
        for name in filter(os.path.isfile, opened):
            self._followed.append(os.open(name, os.O_RDONLY))
            os.lseek(self._followed[-1], 0, os.SEEK_END)
        streams = [os.open(file_name(submitted["input"], env), os.O_RDONLY), *map(opened.__getitem__, names)]
        self._errors = streams[2]
        pid = processes.spawn(processes.SCRIPT, [path, *submitted["arguments"]], env, streams)
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            self._handle_signal()
        processes.forget(processes.SCRIPT, pid)
        return os.waitstatus_to_exitcode(ended[1])

    def _hold_for_client(self) -> int:
        """Wait for the exit code that `steps.lease` writes when salloc or srun ends, or is lost."""
        lease = f"{job.own_folder()}/lease"
        while not self._is_stopping:
            try:
                with open(lease) as file:
                    if (code := file.read()).endswith("\n"):
                        return int(code)
            except FileNotFoundError:
                if time.time() > self._started_at + LEASE_TIMEOUT_SECONDS:
                    sys.exit("The salloc or srun that asked for this job is gone.")
            self._handle_signal()
        return 0

    def _handle_signal(self) -> None:
        """Wait briefly for a signal, and pass it on."""
        self._copy_output()
        received = signal.sigtimedwait(_SIGNALS, POLL_SECONDS)
        if received is None or (number := received.si_signo) == signal.SIGCHLD:
            return
        if number == signal.SIGTERM:
            self._stop()
        elif number == signal.Signals[f"SIG{job.WARNING_SIGNAL}"] and self._submitted["signal"]:
            audience = "shell" if self._submitted["signals_shell"] else "steps"
            processes.deliver(signal.Signals[f"SIG{self._submitted['signal']}"], audience)
        else:  # from `rota signal`
            processes.deliver(number, "steps" if processes.tasks() else "shell")

    def _stop(self) -> None:
        if self._errors is not None and not self._is_stopping:
            limit = self._submitted["time_limit"]
            cause = " DUE TO TIME LIMIT" if limit and abs(time.time() - self._started_at - limit) < 5 else ""
            where = f"JOB {self._variables['SLURM_JOB_ID']} ON {self._variables['SLURMD_NODENAME']}"
            line = f"slurmstepd: error: *** {where} CANCELLED AT {time.strftime('%Y-%m-%dT%H:%M:%S')}{cause} ***\n"
            with suppress(OSError):
                os.write(self._errors, line.encode())
        self._is_stopping = True
        processes.terminate([*processes.tasks(), *processes.tasks(processes.SCRIPT)])

    def _copy_output(self) -> None:
        for descriptor in self._followed:
            # Only what is there now, so that a script that never stops writing cannot starve the signals.
            end = os.fstat(descriptor).st_size
            while os.lseek(descriptor, 0, os.SEEK_CUR) < end and (data := os.read(descriptor, COPY_BYTES)):
                sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def _keep_commands_on_path(env: dict[str, str]) -> None:
    """A login shell's profile may reset PATH. bash reads BASH_ENV after it, so that puts Slurm's commands back."""
    import shlex

    lines = [f"PATH={shlex.quote(env['PATH'].partition(':')[0])}:$PATH", "unset BASH_ENV"]
    if own := env.get("BASH_ENV"):
        lines.append(f'export BASH_ENV={shlex.quote(own)}; [ ! -r "$BASH_ENV" ] || . "$BASH_ENV"')
    env["BASH_ENV"] = f"{job.own_folder()}/bash_env"
    with open(env["BASH_ENV"], "wb") as file:
        file.write(os.fsencode("\n".join(lines) + "\n"))


def main() -> None:
    # Rota looks for handlers to decide whom to signal, and sigtimedwait takes only signals that are blocked.
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        write_commands(f"{job.own_folder()}/{job.COMMANDS_FOLDER}")
        code = Supervisor().run()
    except OSError as error:
        sys.exit(f"slurmstepd: error: {error.filename or 'the job cannot run'}: {error.strerror}")
    if code < 0:  # die as the script did, so that Rota records a signal and not an exit code
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    main()
