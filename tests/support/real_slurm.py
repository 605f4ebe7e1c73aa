"""Debian's Slurm on loopback, with two nodes and accounting: the reference that Rota's Slurm commands are held to."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.waiting import free_port, until

NODES = ("n1", "n2")
CPUS = 4
MEGABYTES = 4096


class RealSlurm:
    """munged, MariaDB, slurmdbd, slurmctld and a slurmd for each node, in a temporary folder. `env` points at them."""

    def __init__(self, *settings, cpus=CPUS, nodes=NODES):
        self._settings, self._cpus, self._nodes = settings, cpus, nodes
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        with self._cleanup as cleanup:
            self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
            self.folder.chmod(0o755)
            self.env = {**os.environ, "SLURM_CONF": str(self.folder / "slurm.conf")}
            self._start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        with self._cleanup:
            self._run("scancel", "--full", "--signal=KILL", "--user=root")
            self._run("scancel", "--user=root")
            until(lambda: not self._run("squeue", "--noheader").stdout)

    def _start(self):
        folder, host = self.folder, socket.gethostname().partition(".")[0]
        database, accounting, controller = free_port(), free_port(), free_port()
        munge = f"{folder}/munge.socket"
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        self._spawn("munged", "--foreground", "--force", f"--socket={munge}", *files)
        data = ("--no-defaults", f"--datadir={folder}/db", "--user=root")
        subprocess.run(["mariadb-install-db", *data, "--skip-test-db"], check=True, capture_output=True)
        listen = (f"--port={database}", "--bind-address=127.0.0.1", f"--socket={folder}/db.socket")
        self._spawn("mariadbd", *data, *listen, "--skip-grant-tables", "--innodb-flush-log-at-trx-commit=0")
        self._write(
            "slurmdbd.conf",
            f"AuthInfo=socket={munge} DbdHost={host} DbdAddr=127.0.0.1 DbdPort={accounting} SlurmUser=root",
            f"PidFile={folder}/slurmdbd.pid StorageType=accounting_storage/mysql",
            f"StorageHost=127.0.0.1 StoragePort={database} StorageUser=root",
        )
        self._write(
            "slurm.conf",
            f"ClusterName=rota SlurmctldHost={host}(127.0.0.1) SlurmctldPort={controller} SlurmUser=root",
            # A requeued job waits for its credential to expire.
            f"AuthInfo=socket={munge},cred_expire=10 StateSaveLocation={folder}/state SlurmdSpoolDir={folder}/spool-%n",
            f"SlurmctldPidFile={folder}/slurmctld.pid SlurmdPidFile={folder}/slurmd-%n.pid",
            "CommunicationParameters=NoInAddrAny,NoCtldInAddrAny",
            "ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none ReturnToService=2",
            "SelectType=select/cons_tres SelectTypeParameters=CR_CPU SlurmdParameters=config_overrides",
            "AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=127.0.0.1",
            f"AccountingStoragePort={accounting} AccountingStoragePass={munge} AccountingStoreFlags=job_comment",
            "DependencyParameters=kill_invalid_depend",
            *self._settings,
            *(
                f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} CPUs={self._cpus} "
                f"RealMemory={MEGABYTES} Features={name}feature"
                for name in self._nodes
            ),
            "PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE State=UP",
        )
        until(lambda: (folder / "db.socket").exists() and Path(munge).exists(), message=self._logs)
        self._spawn("slurmdbd", "-D")
        until(
            lambda: self._run("sacctmgr", "-i", "add", "cluster", "rota").returncode == 0, message=self._logs
        )
        self._run("sacctmgr", "-i", "add", "account", "default")
        self._run("sacctmgr", "-i", "add", "user", "root", "account=default", "defaultaccount=default")
        self._run("sacctmgr", "-i", "modify", "user", "root", "set", "defaultaccount=default")
        self._spawn("slurmctld", "-D")
        for name in self._nodes:
            self._spawn("slurmd", "-D", "-N", name)
        idle = f"{len(self._nodes)} idle\n"
        until(lambda: self._run("sinfo", "-h", "-o", "%D %T").stdout == idle, message=self._logs)

    def _write(self, name, *lines):
        """Write a configuration file, with one line for each setting, except those of nodes and partitions."""
        settings = [
            each
            for line in lines
            for each in ([line] if line.startswith(("NodeName", "PartitionName")) else line.split())
        ]
        (self.folder / name).write_text("\n".join(settings) + "\n")
        (self.folder / name).chmod(0o600)

    def _spawn(self, program, *arguments):
        path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
        assert path, f"{program} is missing; run `.ci/packages slurm`"
        with (self.folder / f"{program}.log").open("ab") as log:
            process = subprocess.Popen(
                [path, *arguments], env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.terminate)

    def _run(self, *command):
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120)

    def _logs(self):
        return "\n".join(f"--- {log.name}\n{log.read_text()[-1500:]}" for log in self.folder.glob("*.log"))
