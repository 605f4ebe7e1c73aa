"""Run and signal a task inside a container, with nothing there but /bin/sh.

Docker cannot signal an exec'd process, nor say whether it left descendants. So a small script runs the
task, and stays until they have gone. It knows them as the keeper does, by a mark, or else by their session.
"""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from docker import APIClient

SHELL = "/bin/sh"
OUTPUT = 1
"""The stream with all that the task prints. The other is the script's own."""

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
      case $line in "Max file locks"*" $mark "*) pids="$pids $pid"; break;; esac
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
  (shift 5; echo started $$ >&2; exec "$@" 2>&1) </dev/null
  code=$? leader=$$ mark=$1 stop=$2 ticks=$4 told= PATH=$PATH:/bin:/usr/bin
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
"""Arguments: the mark, the stop and warning signals, the grace in ticks, the working folder, the command.

It sets no variable before the task has started, since the task may have one of the same name.
"""
TICK_SECONDS = 0.2

SIGNAL = (
    _MEMBERS
    + r"""
run() {
  mark=$1 leader=$2 signal=$3
  [ $4 = rest ] || kill -$signal -$leader
  [ $4 = group ] && return
  while members; kill -$signal $pids; [ $signal = KILL ] && [ -n "$pids" ]; do :; done
}
"""
)
"""Arguments: the mark, the script's pid or `none`, the signal, and `group`, `rest` or `all`."""

HAS_KILLED = r"""
run() {
  for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    while read -r name count; do [ $name = oom_kill ] && [ $count != 0 ] && echo yes; done < $file
  done
}
"""

HAS_FOLDER = 'run() { [ -d "$1" ] && echo yes; }\n'


class Script:
    """One of the scripts above, running in a container."""

    def __init__(
        self,
        client: "APIClient",
        container: str,
        text: str,
        arguments: list[str],
        user: str,
        env: dict[str, str] | None = None,
    ) -> None:
        self._client = client
        # It waits for a line, because the client would lose output that arrived with the reply's headers.
        command = [SHELL, "-c", f'{text}read -r rota_go && run "$@"', "rota", *arguments]
        self._id = client.exec_create(container, command, stdin=True, user=user, environment=env)["Id"]

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Start it, and give each piece of its output with the number of its stream."""
        from docker.utils.socket import frames_iter_no_tty

        stream: Any = self._client.exec_start(self._id, socket=True)
        with contextlib.closing(stream._response), contextlib.suppress(ConnectionError):
            stream._sock.sendall(b"\n")
            yield from cast("Iterator[tuple[int, bytes]]", frames_iter_no_tty(stream))

    def output(self) -> bytes:
        return b"".join(data for stream, data in self.frames() if stream == OUTPUT)

    def exit_code(self) -> int | None:
        """None while the engine still thinks that it runs."""
        found = self._client.exec_inspect(self._id)
        return None if found["Running"] else int(found["ExitCode"] or 0)
