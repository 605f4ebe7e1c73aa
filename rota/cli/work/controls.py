"""Changing work: `cancel`, `pause`, `unpause`, `requeue`, `retry`, `rerun`, `set` and `rm`."""

import re
import sys

import click

from rota.cli.display.output import json_option, note, print_json, say
from rota.cli.errors import Failure
from rota.cli.options import pair, ref_argument
from rota.schemas.base.units import parse_duration
from rota.schemas.views import Changed
from rota.sdk.client import Client

wait_option = click.option(
    "--wait", "-w", is_flag=True, help="Then follow it to its end, as `rota wait` does."
)


def report(changed: Changed, as_json: bool) -> None:
    if as_json:
        print_json(changed)
    else:
        say(changed.message)


@click.command()
@ref_argument()
@json_option
def cancel(ref: str, as_json: bool) -> None:
    """Cancel an experiment, a grid or a job. Running tasks get their stop signal, and KILL after the grace period.

    \b
    Example:
      rota cancel 42/train.3
    """
    report(Client().cancel(ref), as_json)


@click.command()
@ref_argument()
@json_option
def pause(ref: str, as_json: bool) -> None:
    """Suspend running jobs, which keep their resources, and keep waiting jobs from starting.

    \b
    Example:
      rota pause 42
    """
    report(Client().pause(ref), as_json)


@click.command()
@ref_argument()
@json_option
def unpause(ref: str, as_json: bool) -> None:
    """Resume paused jobs. For an admin, it also releases an experiment that is held.

    \b
    Example:
      rota unpause 42
    """
    report(Client().unpause(ref), as_json)


@click.command()
@ref_argument()
@json_option
def requeue(ref: str, as_json: bool) -> None:
    """Stop running jobs and queue them again. It uses no retry, and each finds its earlier outputs.

    \b
    Example:
      rota requeue 42/train
    """
    report(Client().requeue(ref), as_json)


@click.command()
@ref_argument()
@wait_option
@json_option
def retry(ref: str, wait: bool, as_json: bool) -> None:
    """Requeue the jobs that failed, were cancelled or were skipped, with the original code.

    Jobs that depend on them run again too, as does a job whose outputs were found to be gone.
    Other successes are kept.

    \b
    Example:
      rota retry last --wait
    """
    client = Client()
    changed = client.retry(ref)
    if not wait:
        report(changed, as_json)
        return
    from rota.cli.work.wait import follow

    note(changed.message)
    sys.exit(follow(client, ref, as_json=as_json))


@click.command()
@ref_argument()
@wait_option
@json_option
def rerun(ref: str, wait: bool, as_json: bool) -> None:
    """Run a whole experiment again, as a new one, with the original code.

    \b
    Example:
      rota rerun 42
    """
    from rota.cli.work.submit import conclude

    client = Client()
    conclude(client, client.rerun(ref), wait, None, as_json)


@click.command("set")
@ref_argument()
@click.argument("changes", metavar="KEY=VALUE...", nargs=-1, required=True)
@json_option
def set_(ref: str, changes: tuple[str, ...], as_json: bool) -> None:
    """Change the `priority` or the `time_limit` of an experiment's jobs, or of one grid or job.

    `trials` extends a search, even one that has ended. The jobs that need it then run again.

    A higher priority goes first. A time limit also applies to running jobs, and counts from their start.

    \b
    Example:
      rota set 42/train priority=10
      rota set 42/train.3 time_limit=2h
      rota set 42 time_limit=none
      rota set 42/tune trials=80
    """
    given = {key.replace("-", "_"): value for key, value in (pair(text, "priority=10") for text in changes)}
    if unknown := sorted(given.keys() - {"priority", "time_limit", "trials"}):
        raise Failure(
            f"Only `priority`, `time_limit` and `trials` can change after submission, not {unknown[0]!r}; "
            "cancel it and submit it anew."
        )
    if "trials" in given:
        if len(given) > 1 or not re.fullmatch("[1-9][0-9]{0,8}", given["trials"]):
            raise Failure("Set `trials` by itself, to the whole number of trials in all, like trials=80.")
        report(Client().set_trials(ref, int(given["trials"])), as_json)
    elif "time_limit" in given:
        priority = _priority(given["priority"]) if "priority" in given else None
        report(Client().set_time_limit(ref, _time_limit(given["time_limit"]), priority=priority), as_json)
    else:
        report(Client().set_priority(ref, _priority(given["priority"])), as_json)


def _priority(text: str) -> int:
    if not re.fullmatch("[-+]?[0-9]{1,9}", text):
        raise Failure(
            f"{text!r} is not a priority; write a whole number of up to nine digits, like priority=10."
        )
    return int(text)


def _time_limit(text: str) -> float | None:
    try:
        return None if text.lower() in ("none", "null") else parse_duration(text)
    except ValueError as error:
        raise Failure(f"time_limit: {error}.") from None


@click.command()
@ref_argument()
@json_option
def rm(ref: str, as_json: bool) -> None:
    """Delete a finished experiment's logs, and its outputs and code on the nodes. Its history stays.

    \b
    Example:
      rota rm 42
    """
    report(Client().remove(ref), as_json)
