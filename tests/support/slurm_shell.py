"""Run shell snippets that use Slurm's commands, whether those are Rota's or Slurm's own."""

import os
import subprocess

# Each waits for a condition. A snippet that never meets it runs into `run`'s timeout.
PRELUDE = r"""
submit() { sbatch --parsable "$@"; }
in_state() { until [ "$(squeue -h -t all -o %T -j "$1" | sort -u)" = "$2" ]; do sleep 0.2; done; }
ended() {
  for job; do
    while [ -n "$(squeue -h -j "$job" 2>/dev/null)" ]; do sleep 0.2; done
    until state=$(sacct -n -P -o State -j "$job") && [ -n "$state" ] && ! grep -q 'PEND\|RUNN\|COMPLETING' <<<"$state"
    do sleep 0.2; done
  done
}
# Slurm's accounting first has only a stub of a job.
recorded() {
  for job; do
    [ "$(squeue -h -o %r -j "$job" 2>/dev/null)" = JobHeldUser ] || ended "$job"
    until sacct -X -n -P -o Partition -j "$job" | grep -q .; do sleep 0.2; done
  done
}
appears() { for file; do until [ -s "$file" ]; do sleep 0.1; done; done; }
status() { "$@" 2>/dev/null; echo "exit $?"; }
outcome() { ended "$1"; sacct -X -n -P -o State,ExitCode -j "$1" | sed 's/ by [0-9]*//'; }
"""


def install(cluster, folder=None):
    """Install Rota's commands, and return the variables that put them first on PATH."""
    folder = folder or cluster.folder / "slurm"
    cluster.rota("slurm", "install", folder)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def run(snippet, env, folder, timeout=150):
    return subprocess.run(
        ["bash", "-c", PRELUDE + snippet],
        env=env,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
    )
