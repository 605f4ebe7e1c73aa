"""Shell scripts that run and signal a task inside a container, which needs nothing but /bin/sh.

Docker cannot signal an exec'd process, nor say whether it left descendants. So a small script runs the task,
and stays until those have exited. It finds them by their session or, as the keeper does, by the rank id that
they carry as their limit on file locks.
"""

import contextlib
import socket
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from rota.agents.errors import StartError

if TYPE_CHECKING:
    from docker import APIClient

SHELL = "/bin/sh"
BASH_OR_SH = [SHELL, "-c", f'exec "$(command -v bash || echo {SHELL})" "$@"', "sh"]
NO_LEADER = "none"
"""In place of the `TASK` script's pid, where there is no such script or its pid is unknown."""
OUTPUT = 1
"""The number of the stream that carries all of the task's output. The other carries the script's messages."""
_EXIT_TRIES = 200
_EXIT_PAUSE_SECONDS = 0.05

_MEMBERS = r"""
members() {
  pids= grouped=
  for folder in /proc/[0-9]*; do
    pid=${folder#/proc/}
    read -r stat < $folder/stat || continue
    set -- ${stat##*) }
    [ $pid = $$ ] || [ $pid = $leader ] || [ $1 = Z ] && continue
    [ $3 = $leader ] && grouped=1
    if [ $4 = $leader ]; then pids="$pids $pid"; continue; fi
    while read -r line; do
      case $line in "Max file locks"*" $rank_id "*) pids="$pids $pid"; break;; esac
    done < $folder/limits
  done 2>/dev/null
}
"""

TASK = (
    _MEMBERS
    + r"""
run() {
  [ -z "$5" ] || cd "$5" || { echo no-workdir >&2; exit 127; }
  command -v "$6" >/dev/null || { echo no-program >&2; exit 127; }
  ulimit -S -x $1 || ulimit -S -w $1
  [ -z "$3" ] || trap : $3
  [ $2 = KILL ] || trap rota_stopped=1 $2
  trap 'rota_stopped=1 rota_told=1' VTALRM
  (shift 5; echo started $$ >&2; exec "$@" 2>&1) </dev/null
  code=$? leader=$$ rank_id=$1 stop=$2 ticks=$4 told=$rota_told PATH=$PATH:/bin:/usr/bin
  while members; [ -n "$pids" ]; do
    sleep 0.2 || sleep 1
    members
    if [ $((ticks -= 1)) -lt 0 ] || [ $stop = KILL ]; then kill -KILL $pids
    elif [ -z "$rota_stopped" ]; then kill -$stop -$$
    elif [ -z "$grouped$told" ]; then told=1; kill -$stop $pids
    fi
  done
  exit $code
}
"""
)
"""Runs a task, and waits for all its descendants.

Arguments: the rank id, the stop and warning signals, the grace period in ticks, the working folder, the
command.

It sets no variable before the task has started, since the task may have one of the same name. VTALRM tells it
that the main process alone is being stopped, so that it passes the stop signal to no other.
"""
TICK_SECONDS = 0.2

INTERACTIVE = r"""
run() {
  [ -z "$2" ] || cd "$2" || { echo no-workdir; exit 127; }
  command -v "$3" >/dev/null || { echo no-program; exit 127; }
  ulimit -S -x $1 || ulimit -S -w $1
  shift 2
  echo started $$
  exec "$@"
}
"""
"""Becomes a shim's command. Arguments: the rank id, the working folder, the command."""

SIGNAL = (
    _MEMBERS
    + r"""
run() {
  rank_id=$1 leader=$2 signal=$3
  [ $4 = rest ] || kill -$signal -$leader
  [ $4 = group ] && return
  while members; kill -$signal $pids; [ $signal = KILL ] && [ -n "$pids" ]; do :; done
}
"""
)
"""Signals a task.

Arguments: the rank id, the `TASK` script's pid or `none`, the signal, and `group`, `rest` or `all`.
"""

_DISPOSITIONS = r"""
inspect() {
  caught=0 blocked=0 ignored=0 parent= shell= background= waits=
  while read -r name value; do
    case $name in
      PPid:) parent=$value;;
      SigCgt:) caught=$value;;
      SigBlk:) blocked=$value;;
      SigIgn:) ignored=$value;;
    esac
  done < /proc/$1/status
  program=$(tr '\000' '\n' < /proc/$1/cmdline | { read -r first; echo "$first"; })
  [ -n "$program" ] || read -r program < /proc/$1/comm
  case ${program##*/} in sh|bash|dash|ash|ksh|zsh) shell=1 blocked=0;; *) read -r waits < /proc/$1/wchan;; esac
  handles=$(( (0x$caught | 0x$blocked) >> (number - 1) & 1 )) ignores=$(( 0x$ignored >> (number - 1) & 1 ))
  case $waits in *sigtimedwait*) handles=1;; esac
  case $(( 0x$ignored & 6 ))$shell in 6*|4) background=1;; esac
} 2>/dev/null
"""

WARN = (
    _MEMBERS
    + _DISPOSITIONS
    + r"""
run() {
  rank_id=$1 leader=$2 signal=$3 number=$4 inside= outside= PATH=$PATH:/bin:/usr/bin
  members
  for pid in $pids; do
    inspect $pid
    [ $handles = 1 ] && read -r stat < /proc/$pid/stat || continue
    set -- ${stat##*) }
    if [ $3 = $leader ]; then inside="$inside $pid"; else outside="$outside $pid"; fi
  done
  kill -$signal ${inside:-$outside}
}
"""
)
"""Sends the warning signal to the processes that handle it, by the rules of `signal_targets.handlers`.

Arguments: the rank id, the `TASK` script's pid, the signal's name and its number.
"""

SEND = (
    _MEMBERS
    + _DISPOSITIONS
    + r"""
run() {
  rank_id=$1 signal=$2 number=$3 audience=$4 leader=none group= inside= outside= PATH=$PATH:/bin:/usr/bin
  members
  for pid in $pids; do
    case $(tr '\000' ' ' < /proc/$pid/cmdline) in *rota_go*) leader=$pid;; esac
  done
  members
  for pid in $pids; do
    inspect $pid
    read -r stat < /proc/$pid/stat || continue
    set -- ${stat##*) }
    if [ $leader = none ] || [ $3 = $leader ]; then
      group="$group $pid"
      [ $handles = 0 ] || inside="$inside $pid"
    elif [ $handles = 1 ]; then outside="$outside $pid"
    fi
  done
  case $audience in group) pids=$group;; handlers) pids=${inside:-${outside:-$group}};; esac
  kill -$signal $pids
}
"""
)
"""Sends a user's signal, by the rules of `signal_targets.recipients`. It finds the `TASK` script by its text.

Arguments: the rank id, the signal's name and its number, and an `Audience`.
"""

HANG_UP_IDLE_SHELL = (
    _MEMBERS
    + _DISPOSITIONS
    + r"""
run() {
  rank_id=$1 leader=none number=1 PATH=$PATH:/bin:/usr/bin
  while members; [ -n "$pids" ]; do
    idle=1
    for pid in $pids; do inspect $pid; [ -n "$shell" ] || idle=; done
    [ -z "$idle" ] || kill -HUP $pids
    sleep 0.2 || sleep 1
  done
}
"""
)
"""Sends HUP to a stopped task's interactive shell once its commands have ended. Argument: the rank id."""

STOP_MAIN = (
    _MEMBERS
    + _DISPOSITIONS
    + r"""
children() {
  for pid in $pids; do
    read -r stat < /proc/$pid/stat && set -- $1 ${stat##*) } && [ $3 = $1 ] && echo $pid
  done 2>/dev/null
}
search() {
  inspect $1
  [ -n "$shell" ] || { [ $handles$ignores = 00 ] || echo $1; return; }
  trapped=$handles all=$(children $1) commands=
  for child in $all; do inspect $child; [ -n "$background" ] || commands="$commands $child"; done
  [ -n "$commands" ] || [ $trapped = 1 ] || commands=$all
  found=$(for child in $commands; do (search $child); done)
  [ "$found$trapped" = 0 ] || echo $1 $found
}
run() {
  rank_id=$1 leader=$2 signal=$3 number=$4 PATH=$PATH:/bin:/usr/bin
  members
  main=$(for root in $(children $leader); do (search $root); done)
  [ -n "$main" ] || { kill -$signal -$leader; return; }
  kill -VTALRM $leader
  kill -$signal $main
  for target in $main; do
    while read -r stat < /proc/$target/stat && set -- ${stat##*) } && [ $1 != Z ]; do sleep 0.2 || sleep 1; done
  done
  sleep 1
  while members; [ -n "$pids" ]; do kill -KILL $pids; done
}
"""
)
"""Sends the stop signal to the task's main process alone, and kills the others once that has exited.

It follows `signal_targets.main_processes` and `kill_rest_after`, and takes the arguments of `WARN`.
"""

FILE_HEAD = r"""
run() {
  [ -z "$1" ] || cd "$1" || return
  case $2 in */*) file=$2;; *) file=$(command -v "$2");; esac
  case $file in */*) [ -f "$file" ] || return;; *) return;; esac
  if [ -x "$file" ]; then echo executable; else echo plain; fi
  head -c $3 "$file"
}
"""
"""Prints whether a file is executable, and its start.

Arguments: the working folder, a path or name, a byte count.
"""

HAS_KILLED = r"""
run() {
  for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    while read -r name count; do [ $name = oom_kill ] && [ $count != 0 ] && echo yes; done < $file
  done
}
"""

HAS_FOLDER = 'run() { [ -d "$1" ] && echo yes; }\n'

EMPTY_FOLDERS = r"""
run() {
  PATH=$PATH:/bin:/usr/bin
  for folder; do [ -L "$folder" ] || rm -rf "${folder:?}"/* "$folder"/.[!.]* "$folder"/..?*; done
}
"""
"""Deletes the contents of folders. Arguments: their absolute paths."""


class Script:
    """One of this module's shell scripts, run in a container with `docker exec`. With `size`, it gets a terminal."""

    def __init__(
        self,
        client: "APIClient",
        container: str,
        text: str,
        arguments: list[str],
        user: str,
        env: dict[str, str] | None = None,
        size: tuple[int, int] | None = None,
    ) -> None:
        self._client = client
        self._size = size
        # The script waits for a line of input, because Docker's client loses output that arrives together with
        # the response headers.
        command = [SHELL, "-c", f'{text}read -r rota_go && run "$@"', "rota", *arguments]
        made = client.exec_create(container, command, stdin=True, tty=bool(size), user=user, environment=env)
        self._id = made["Id"]

    def frames(self, max_bytes: int = 1 << 20) -> Iterator[tuple[int, bytes]]:
        """Start the script, and yield each piece of its output with its stream number."""
        from docker.utils.socket import frames_iter_no_tty

        stream: Any = self._client.exec_start(self._id, tty=bool(self._size), socket=True)
        self.connection: socket.socket = stream._sock
        """The script's input, once it has started."""
        self.connection.settimeout(None)
        with contextlib.closing(stream._response), contextlib.suppress(ConnectionError):
            if self._size:
                self.resize(*self._size)
            self.connection.sendall(b"\n")
            if self._size:
                yield from ((OUTPUT, data) for data in iter(lambda: self.connection.recv(max_bytes), b""))
            else:
                yield from cast("Iterator[tuple[int, bytes]]", frames_iter_no_tty(stream))

    def resize(self, rows: int, columns: int) -> None:
        self._client.exec_resize(self._id, rows, columns)

    def output(self) -> bytes:
        return b"".join(data for stream, data in self.frames() if stream == OUTPUT)

    def wait(self) -> int:
        """The script's exit code. Call it when its output has ended."""
        for _ in range(_EXIT_TRIES):
            if not (found := self._client.exec_inspect(self._id))["Running"]:
                return int(found["ExitCode"] or 0)
            time.sleep(_EXIT_PAUSE_SECONDS)
        raise StartError("Docker closed the task's output while it still ran")
