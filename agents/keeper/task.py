"""The keeper's record of one task, from its start until its last descendant has exited."""

import os
import resource
import time

from rota.agents.keeper import family
from rota.agents.keeper.family import Process
from rota.agents.keeper.output import OutputPipe
from rota.agents.keeper.spawn import SpawnFailed, spawn
from rota.agents.keeper.wire import Exited, Scope, Spawn, Started


class Task:
    """A running task: its first process, its output pipe and, once it is reaped, its exit status and usage."""

    def __init__(self, started: Started, output: OutputPipe) -> None:
        self.started = started
        self.output = output
        self.orphaned = False
        self.stray_signal: int | None = None
        self._code: int | None = None
        self._cpu_seconds = 0.0
        self._peak_memory_bytes = 0

    @classmethod
    def start(cls, request: Spawn) -> "Task":
        output = None
        try:
            output = OutputPipe(request.log, request.head_bytes, request.tail_bytes)
            pid = spawn(request, output.writer)
        except Exception as failure:  # a bad request must not crash the keeper, and the other tasks with it
            if output:
                output.close()
            raise SpawnFailed(str(failure)) from None
        return cls(Started(request.rank_id, request.task, pid, time.monotonic()), output)

    def reaped(self, status: int, usage: resource.struct_rusage) -> None:
        self._code = os.waitstatus_to_exitcode(status)
        self._cpu_seconds = round(usage.ru_utime + usage.ru_stime, 6)
        # A child inherits the keeper's peak memory, so a peak no higher than the keeper's says nothing about the
        # task.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self._peak_memory_bytes = usage.ru_maxrss * 1024

    def signal(self, number: int, scope: Scope) -> None:
        root = self.started.pid
        if scope == "all":
            for process in self._members():
                family.send(process.pid, number)
        elif self._code is None:
            family.send(root, number, os.killpg if scope == "group" else os.kill)
        # Once the first process is reaped its pid may be reused, unless its process group still has members.
        elif scope == "group" and any(process.group == root for process in self._members()):
            family.send(root, number, os.killpg)

    def signal_strays(self) -> None:
        """Signal the descendants outside the task's process group, but only once that group has exited.

        A launcher such as torchrun must first have the chance to stop its own workers.
        """
        if self.stray_signal is None or self._code is None:
            return
        members = self._members()
        if all(process.group != self.started.pid or process.zombie for process in members):
            for process in members:
                family.send(process.pid, self.stray_signal)
            self.stray_signal = None

    def exited(self) -> Exited:
        return Exited(
            self.started.rank_id,
            self.started.task,
            time.monotonic(),
            self._code,
            cpu_seconds=self._cpu_seconds,
            peak_memory_bytes=self._peak_memory_bytes,
            started_at=self.started.time,
            wrote=self.output.wrote,
            unwritten_bytes=self.output.unwritten_bytes,
        )

    def _members(self) -> list[Process]:
        rank_id = self.started.rank_id
        unreaped = [self.started.pid] if self._code is None else []
        return family.with_descendants(unreaped + family.pids_by_rank_id((rank_id,)).get(rank_id, []))
