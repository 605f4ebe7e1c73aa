"""The keeper's two loops: one serves the agent's requests, and one reaps tasks and copies their output.

Why two threads. The keeper is a subreaper, so whatever a task leaves behind becomes its child. Linux hands
such orphans to the main thread, while a task is the child of the thread that started it. So when a task
ends, one call says whether the main thread has any child, and only if it has must /proc be searched.
"""

import contextlib
import os
import select
import signal
import socket
import threading
import time

from rota.agents.keeper import family, wire
from rota.agents.keeper.event_batcher import EventBatcher
from rota.agents.keeper.exits import Exits
from rota.agents.keeper.spawn import SpawnFailed
from rota.agents.keeper.task import Task
from rota.agents.keeper.wire import Event, Exited, Greeting, Orphaned, Signal, Spawn, Wrote

FIRST_AGENT_TIMEOUT_SECONDS = 10.0
KILL_TIMEOUT_SECONDS = 5.0
_RECEIVE_BYTES = 64 * 1024
_WNOTHREAD = 0x20000000


class Keeper:
    """The keeper process: the parent of a node's tasks. It serves one agent at a time."""

    def __init__(self, folder: str, listener: socket.socket) -> None:
        self._listener = listener
        self._exits = Exits(folder)
        self._tasks: dict[int, Task] = {}
        self._by_pid: dict[int, Task] = {}
        self._by_pipe: dict[int, Task] = {}
        self._reaped: list[Task] = []
        self._batcher: EventBatcher | None = None
        self._awaits_agent = True
        self._ending = False
        self._lock = threading.Lock()
        self._starting = threading.Lock()
        """Held from before a task is spawned until it is in the tables above.

        Never acquire `_lock` while holding it.
        """
        self._poller = select.epoll()

    def run(self) -> None:
        """Reap and copy until there is no agent and no task, or until SIGTERM, which ends the tasks too."""
        signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_ending", True))
        self._poller.register(signals, select.EPOLLIN)
        threading.Thread(target=self._serve_agents, daemon=True).start()
        while True:
            ready = self._poller.poll()
            with self._lock:
                if self._ending:
                    self._starting.acquire()
                    family.kill_all(self._tasks, KILL_TIMEOUT_SECONDS)
                    os._exit(0)  # no exit is recorded, so the agent reports the tasks as lost
                for descriptor, _ in ready:
                    if descriptor == signals:
                        os.read(signals, 4096)
                        self._reap()
                    elif task := self._by_pipe.get(descriptor):
                        self._copy(task)
                if self._batcher:
                    self._batcher.flush()
                self._exit_if_idle()

    def _serve_agents(self) -> None:
        try:
            self._listener.settimeout(FIRST_AGENT_TIMEOUT_SECONDS)
            while True:
                with contextlib.suppress(TimeoutError, ConnectionError):
                    self._serve(self._listener.accept()[0])
                self._listener.settimeout(None)
                with self._lock:
                    self._drop_agent()
                    self._exit_if_idle()
        finally:
            os.kill(os.getpid(), signal.SIGTERM)  # exit, as no agent could reach this keeper or start another

    def _serve(self, agent: socket.socket) -> None:
        requests = select.poll()
        requests.register(agent, select.POLLIN)
        partial, wait_ms = b"", None
        with self._lock:
            self._batcher = EventBatcher(agent, self._poller)
            self._replay()
            self._batcher.flush()
        while True:
            lines: list[bytes] = []
            if wait_ms is None or requests.poll(wait_ms):
                if not (data := agent.recv(_RECEIVE_BYTES)):
                    return
                *lines, partial = (partial + data).split(b"\n")
            self._batcher.expect_starts()
            for line in lines:
                self._handle(wire.decode(line))
            with self._lock:
                wait_ms = self._batcher.announce()

    def _handle(self, request: wire.Request) -> None:
        if isinstance(request, Spawn):
            self._start(request)
            return
        with self._lock:
            if isinstance(request, Signal):
                self._signal(request)
            else:
                self._exits.by_rank_id.pop(request.rank_id, None)

    def _replay(self) -> None:
        for exited in self._exits.by_rank_id.values():
            self._send(exited)
        for rank_id, task in self._tasks.items():
            self._send(task.started)
            if task.output.wrote:
                self._send(Wrote(rank_id))
            if task.orphaned:
                self._send(Orphaned(rank_id, task.started.task))
        self._send(Greeting(wire.VERSION, os.getpid()))

    def _start(self, request: Spawn) -> None:
        """Start a task without holding `_lock`, so that other tasks are reaped and reported meanwhile."""
        try:
            with self._starting:
                task = Task.start(request)
                self._tasks[request.rank_id] = self._by_pipe[task.output.reader] = task
                self._poller.register(task.output.reader, select.EPOLLIN)
                self._by_pid[task.started.pid] = task
        except SpawnFailed as failure:
            with self._lock:
                self._record(Exited(request.rank_id, request.task, time.monotonic(), error=str(failure)))
            return
        with self._lock:
            if self._batcher and request.rank_id in self._tasks:
                self._batcher.add_start(task.started)

    def _signal(self, request: Signal) -> None:
        task = self._tasks.get(request.rank_id)
        if task is None:
            return
        if request.scope == "strays":
            task.stray_signal = request.number
            task.signal_strays()
        else:
            task.signal(request.number, request.scope)

    def _copy(self, task: Task) -> None:
        had_written = task.output.wrote
        if task.output.copy() and not had_written and self._batcher:
            self._batcher.add_output(task.started.rank_id)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):  # no child is left
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                if task := self._by_pid.pop(child[0], None) or self._just_started(child[0]):
                    task.reaped(*child[1:])
                    self._reaped.append(task)
        if not self._reaped:
            return
        rank_ids = {task.started.rank_id for task in self._reaped}
        left = family.pids_by_rank_id(rank_ids) if _has_orphans() else {}
        reaped, self._reaped = self._reaped, []
        for task in reaped:
            if task.started.rank_id not in left:
                self._finish(task)
                continue
            self._reaped.append(task)
            task.signal_strays()
            if not task.orphaned:
                task.orphaned = True
                self._send(Orphaned(task.started.rank_id, task.started.task))

    def _just_started(self, pid: int) -> Task | None:
        """Look a pid up again once any start in progress is done: a task can exit before its spawn has returned."""
        with self._starting:
            return self._by_pid.pop(pid, None)

    def _finish(self, task: Task) -> None:
        started, output = task.started, task.output
        del self._tasks[started.rank_id], self._by_pipe[output.reader]
        self._poller.unregister(output.reader)
        output.close()
        self._record(task.exited())

    def _record(self, exited: Exited) -> None:
        line = wire.encode(exited)
        self._exits.add(exited, line)
        if self._batcher:
            self._batcher.add_exit(exited.rank_id, line)

    def _send(self, event: Event) -> None:
        if self._batcher:
            self._batcher.add(event)

    def _drop_agent(self) -> None:
        if self._batcher:
            self._batcher.close()
        self._batcher = None
        self._awaits_agent = False

    def _exit_if_idle(self) -> None:
        if self._batcher is None and not self._awaits_agent and not self._tasks:
            self._exits.rewrite()
            if self._exits.safe:
                os._exit(0)


def _has_orphans() -> bool:
    """Whether the main thread, which must be the caller, has a child."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT | _WNOTHREAD)
    except ChildProcessError:
        return False
    return True
