"""The admin's own `health_check` command."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress

from rota.schemas.spec.inventory import MAX_NOTE_CHARACTERS

TIMEOUT_SECONDS = 60.0
_TAIL_BYTES = 4 * MAX_NOTE_CHARACTERS


def run_check(command: str) -> str:
    """Run the command as the agent's account. If it fails, return the end of its output on one line. It blocks."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("ROTA_")}
    try:
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                command,
                shell=True,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                status = process.wait(TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                with suppress(
                    subprocess.TimeoutExpired
                ):  # a process that waits on a dead mount cannot be killed
                    process.wait(1)
                return f"it did not end in {TIMEOUT_SECONDS:g} s"
            output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
            words = output.read(_TAIL_BYTES).decode(errors="replace").split()
    except OSError as error:
        return f"it cannot be run ({error.strerror})"
    text = "".join(filter(str.isprintable, " ".join(words)))[-MAX_NOTE_CHARACTERS:]
    return (text or f"exit code {status}") if status else ""
