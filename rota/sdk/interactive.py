"""The methods of `Client` that reach into a running job."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rota.schemas import views
from rota.sdk.addresses import RefLike, checked_name, checked_signal, ref_path
from rota.sdk.transport import Transport

if TYPE_CHECKING:
    from rota.sdk.forwarded_port import ForwardedPort
    from rota.sdk.remote_process import RemoteProcess


class InteractiveMethods:
    """A part of `Client`. `ref` may be an experiment or a grid, if just one of its jobs is running.

    Besides the cases that it names, each method raises `Refused` unless the token is the owner's or an admin's (403),
    if the job or rank does not exist (404), if it is not running (409), or if too many streams are open (429).
    """

    http: Transport

    def exec(
        self,
        ref: RefLike,
        command: str | Sequence[str] = (),
        *,
        rank: int = 0,
        terminal: tuple[int, int] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> "RemoteProcess":
        """Start a command inside a running job, with its account, folder, variables, limits and container.

        A string goes to the job's shell, and no command starts that shell. `terminal` gives the command a terminal
        of that many rows and columns. Raises `Refused` (424) if the command cannot be started.
        """
        from rota.schemas.http.tunnel import Exec
        from rota.sdk.remote_process import RemoteProcess

        words = command if isinstance(command, str) else list(command)
        return RemoteProcess(
            self.http, ref, Exec, command=words, rank=rank, size=terminal, env=dict(env or {})
        )

    def attach(self, ref: RefLike, *, terminal: tuple[int, int] | None = None) -> "RemoteProcess":
        """Connect to the command of a job that has `stdin` or `tty`, in place of any client that is attached.

        `terminal` sets the rows and columns of its terminal. Raises `Refused` (409) for any other job.
        """
        from rota.schemas.http.tunnel import Attach
        from rota.sdk.remote_process import RemoteProcess

        return RemoteProcess(self.http, ref, Attach, size=terminal)

    def forward(
        self, ref: RefLike, name: str | None = None, *, port: int = 0, rank: int = 0
    ) -> "ForwardedPort":
        """Serve one of a job's `ports` on this machine's loopback, at `port` or by default at a free one.

        `name` may be left out if the job has one port. Raises `Refused` if the job declares no such port, or
        `port` is in use.
        """
        from rota.schemas.http.tunnel import Forward
        from rota.sdk.forwarded_port import ForwardedPort

        return ForwardedPort(self.http, ref, Forward(port=name and checked_name(name), rank=rank), port)

    def stack(self, ref: RefLike, *, rank: int | None = None) -> views.Stacks:
        """Return the Python stacks of every process of a job, or of one rank, with identical ones grouped.

        A rank that cannot be read is listed under `problems`. Raises `Refused` (409) if the job is not running.
        """
        return self.http.call("POST", f"/v1/{ref_path(ref)}/stack", views.Stacks, {"rank": rank})

    def signal(
        self, ref: RefLike, name: str | int, *, rank: int | None = None, all_processes: bool = False
    ) -> views.Changed:
        """Send a signal, such as `"USR1"`, to every running job of `ref`, or to one rank of each.

        HUP, INT, QUIT, TERM and KILL go to the task's process group. Another signal goes to the processes that handle
        it, if any do. `all_processes` sends it to every process. Raises `Refused` for an unknown signal.
        """
        body = {"signal": checked_signal(name), "rank": rank, "all_processes": all_processes}
        return self.http.call("POST", f"/v1/{ref_path(ref)}/signal", views.Changed, body)
