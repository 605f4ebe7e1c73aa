"""Changing work: `cancel`, `pause`, `unpause`, `requeue`, `retry`, `rerun`, `set` and `rm`."""

import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from rota.cli.display.output import json_option, note, print_json, say
from rota.cli.errors import Failure
from rota.cli.options import pair, ref_argument
from rota.cli.work import selection
from rota.cli.work.selection import Action, selection_options
from rota.schemas.base.ids import JobState
from rota.schemas.base.units import parse_duration
from rota.schemas.views import Changed, ExperimentSummary
from rota.sdk.client import Client

wait_option = click.option(
    "--wait", "-w", is_flag=True, help="Then follow it to its end, as `rota wait` does."
)


def report(changed: Changed, as_json: bool) -> None:
    if as_json:
        print_json(changed)
    else:
        say(changed.message)


def _has(*states: JobState) -> Callable[[ExperimentSummary], bool]:
    return lambda experiment: any(state in experiment.counts for state in states)


@click.command()
@selection_options
@click.option("--force", is_flag=True, help="Kill running jobs at once, with no grace period.")
def cancel(force: bool, **selected: Any) -> None:
    """Cancel experiments, grids or jobs. Running tasks get their stop signal, and KILL after the grace period.

    \b
    Example:
      rota cancel 42/train.3
      rota cancel --user ada --state queued --dry-run
    """
    change = partial(Client.cancel, force=force)
    selection.apply(Action("cancel", change, lambda each: each.ended_at is None), **selected)


@click.command()
@selection_options
def pause(**selected: Any) -> None:
    """Suspend running jobs, which keep their resources, and keep waiting jobs from starting.

    \b
    Example:
      rota pause 42 43
    """
    selection.apply(Action("pause", Client.pause, lambda each: each.ended_at is None), **selected)


@click.command()
@selection_options
def unpause(**selected: Any) -> None:
    """Resume paused jobs. For an admin, it also releases an experiment that is held.

    \b
    Example:
      rota unpause 42
    """
    action = Action("unpause", Client.unpause, lambda each: bool(each.held) or "paused" in each.counts)
    selection.apply(action, **selected)


@click.command()
@selection_options
def requeue(**selected: Any) -> None:
    """Stop running jobs and queue them again. It uses no retry, and each finds its earlier outputs.

    \b
    Example:
      rota requeue 42/train
    """
    selection.apply(Action("requeue", Client.requeue, _has("starting", "running", "paused")), **selected)


@click.command()
@selection_options
@wait_option
def retry(wait: bool, **selected: Any) -> None:
    """Requeue the jobs that failed, were cancelled or were skipped, with the original code.

    Jobs that depend on them run again too, as does a job whose outputs were found to be gone.
    Other successes are kept.

    \b
    Example:
      rota retry last --wait
      rota retry --state failed --since 1d
    """
    if not wait:
        is_retryable = _has("failed", "cancelled", "skipped")
        selection.apply(
            Action("retry", Client.retry, lambda each: is_retryable(each) and not each.removed), **selected
        )
        return
    from rota.cli.work.wait import follow

    client, refs, as_json = Client(), selected.pop("refs"), selected.pop("as_json")
    if len(refs) != 1 or any(selected.values()):
        raise Failure(
            "--wait follows one reference; for several, retry them and then run `rota wait` on each."
        )
    note(client.retry(refs[0]).message)
    sys.exit(follow(client, refs[0], as_json=as_json))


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
@selection_options
def rm(**selected: Any) -> None:
    """Delete finished experiments' logs, outputs and code. Their history stays.

    \b
    Example:
      rota rm 42
      rota rm --until 90d --dry-run
    """
    action = Action("remove", Client.remove, lambda each: each.ended_at is not None and not each.removed)
    selection.apply(action, **selected)
