"""Keep child processes running, each with a log file, until told to stop."""

import logging
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rota.schemas.base.errors import REVOKED

log = logging.getLogger(__name__)

FIRST_RESTART_DELAY_SECONDS = 0.1
MAX_RESTART_DELAY_SECONDS = 10.0
HEALTHY_AFTER_SECONDS = 10.0
STOP_GRACE_SECONDS = 20.0
MAX_LOG_BYTES = 16 << 20
_LOG_TAIL_BYTES = 4096


class Child:
    """A supervised child process. After `keep_running`, it is restarted with backoff whenever it exits."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        log_file: Path,
        on_start: Callable[["Child"], None],
    ) -> None:
        self.name = name
        self.log_file = log_file
        self._command = command
        self._environment = environment
        self._on_start = on_start
        self._stopping = threading.Event()
        self._spawning = threading.Lock()
        self._spawn()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None

    @property
    def was_revoked(self) -> bool:
        """Whether this is an agent that has exited because its node is shut out. It is not restarted."""
        return self._process.poll() == REVOKED

    def keep_running(self) -> None:
        threading.Thread(target=self._restart_for_ever, name=self.name, daemon=True).start()

    def ask_to_stop(self) -> None:
        with self._spawning:
            self._stopping.set()
            self._process.terminate()

    def wait_or_kill(self) -> None:
        try:
            self._process.wait(STOP_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            log.warning(
                "The %s process did not stop within %g s, and is killed", self.name, STOP_GRACE_SECONDS
            )
            self._process.kill()
            self._process.wait()

    def last_log_line(self) -> str:
        """The last line logged since the process last started, skipping the indented frames of a stack trace."""
        with self.log_file.open("rb") as file:
            file.seek(max(self._log_start, file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            lines = file.read().decode(errors="replace").splitlines()
        messages = [line for line in lines if line[:1].strip()]
        return messages[-1] if messages else f"exit status {self._process.returncode}"

    def rotate_log(self) -> None:
        """Copy and truncate a log that is too large. The child has it open for appending, so it need not
        reopen it.
        """
        if self.log_file.stat().st_size > MAX_LOG_BYTES:
            shutil.copyfile(self.log_file, self.log_file.with_suffix(".log.1"))
            os.truncate(self.log_file, 0)

    def _spawn(self) -> None:
        with self.log_file.open("ab") as output:
            self._log_start = output.tell()
            # Each child gets its own session, so that Ctrl-C reaches only the supervisor, which stops them in
            # order.
            self._process = subprocess.Popen(
                self._command,
                env=self._environment,
                cwd=self.log_file.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._on_start(self)

    def _restart_for_ever(self) -> None:
        delay_s = FIRST_RESTART_DELAY_SECONDS
        while True:
            started = time.monotonic()
            status = self._process.wait()
            if self.was_revoked:
                log.warning("The %s process is not started again: %s", self.name, self.last_log_line())
                return
            if time.monotonic() - started > HEALTHY_AFTER_SECONDS:
                delay_s = FIRST_RESTART_DELAY_SECONDS
            if self._stopping.wait(delay_s):
                return
            log.warning(
                "The %s process ended with status %d and starts again; see %s",
                self.name,
                status,
                self.log_file,
            )
            delay_s = min(delay_s * 2, MAX_RESTART_DELAY_SECONDS)
            with self._spawning:
                try:
                    if not self._stopping.is_set():
                        self._spawn()
                except OSError as error:  # such as a full disk; the loop tries again
                    log.error("Starting the %s failed: %s", self.name, error)


def stop_together(children: Sequence[Child]) -> None:
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.wait_or_kill()
