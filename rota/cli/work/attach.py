"""`rota attach`, and the same for `rota run -i` and `-t`: wait for a job to start, and connect to its command."""

import sys
import time
from contextlib import suppress
from typing import BinaryIO

import click

from rota.cli import errors
from rota.cli.display import terminal, words
from rota.cli.display.output import json_option, note, print_json
from rota.cli.options import ref_argument
from rota.cli.work import console
from rota.schemas import views
from rota.schemas.base.ids import JOB_OUTCOMES
from rota.sdk.client import Client
from rota.sdk.errors import Refused, RotaError, Unreachable

EXPLAIN_AFTER_SECONDS = 1.0
EXPLAIN_EVERY_SECONDS = 5.0
MAX_POLL_SECONDS = 0.5

_ENDED = 409


@click.command()
@ref_argument()
@json_option
def attach(ref: str, as_json: bool) -> None:
    """Return to the terminal or input of a job that was started with -t or -i.

    It takes over from any client that is still attached. Type Enter, ~ and . to detach. The exit status is the
    command's own, or 125 for Rota's errors. With --json, the output goes to stderr, and the ended job to stdout.

    \b
    Example:
      rota attach last
    """
    sys.exit(attach_to_end(Client(), ref, as_json, is_new=False))


def run_attached(client: Client, ref: str, as_json: bool) -> int:
    """Attach to a job that has just been submitted. Ctrl-C cancels it while it waits."""
    try:
        _wait_for_start(client, ref)
    except KeyboardInterrupt:
        note()
        note(client.cancel(ref).message)
        return errors.INTERRUPTED
    return attach_to_end(client, ref, as_json, is_new=True)


def _wait_for_start(client: Client, ref: str) -> None:
    """Say why the job waits, and again whenever the reason changes."""
    pause_s, explain_at, said = 0.01, time.monotonic() + EXPLAIN_AFTER_SECONDS, ""
    while (state := client.job(ref).state) not in ("running", "stopping", *JOB_OUTCOMES):
        if time.monotonic() > explain_at:
            explain_at = time.monotonic() + EXPLAIN_EVERY_SECONDS
            summary = client.why(ref).summary
            if (
                reason := "".join(c for c in summary if not c.isdigit())
            ) != said:  # not for a new estimate alone
                note(f"{ref} is {state}. {summary}")
                said = reason
        time.sleep(pause_s := min(1.5 * pause_s, MAX_POLL_SECONDS))


def attach_to_end(client: Client, ref: str, as_json: bool, *, is_new: bool) -> int:
    """Connect to the job's command until it ends or the user leaves, and return the exit status."""
    stdout, offset, has_all_output = (sys.stderr if as_json else sys.stdout).buffer, 0, False
    try:
        with client.attach(ref, terminal=terminal.size()) as process:
            ref, is_new = process.job, True
            try:
                console.connect(process, stdin=True, stdout=stdout, stderr=sys.stderr.buffer)
            finally:
                offset, has_all_output = process.offset, process.exit_code is not None
    except console.Disconnected as left:
        _note_detached(ref)
        return left.exit_status
    except BrokenPipeError:  # as in a pipeline, the command must not outlive its reader
        client.cancel(ref)
        raise
    except Unreachable:
        if is_new:
            _note_detached(ref)
        raise
    except Refused as refusal:
        if not is_new or refusal.status != _ENDED or client.job(ref).state == "paused":
            raise
    client.wait(ref)
    job = client.job(ref)
    if not has_all_output and job.attempts and job.attempts[-1].started_at:
        _finish_from_log(client, job, offset, stdout)
    if as_json:
        print_json(job)
    return exit_status(job)


def _finish_from_log(client: Client, job: views.Job, offset: int, stdout: BinaryIO) -> None:
    """Print the output that a job wrote while no client was attached. The log has stdout and stderr together."""
    with suppress(Refused):
        for output in client.follow_logs(job.id, attempt=job.attempts[-1].number):
            stdout.write(output.data[max(0, offset - output.offset) :])
    stdout.flush()


def exit_status(job: views.Job) -> int:
    """The status with which to exit for an ended job. Unless its own exit code says it all, the cause is printed."""
    if job.state == "succeeded":
        return 0
    if job.reason != "exit" or job.message:
        cause = words.ending(job.reason, job.exit_code, job.message)
        note(f"rota: {job.id} {'was cancelled' if job.state == 'cancelled' else 'failed'}: {cause}.")
    return job.exit_code or errors.RUN_ERROR


def _note_detached(ref: str) -> None:
    with suppress(OSError, RotaError):  # the terminal may have closed
        note(f"Detached. `rota attach {ref}` returns to the job, until its detach timeout cancels it.")
