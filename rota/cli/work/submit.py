"""`rota submit`: submit an experiment file."""

import gc
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import click
from msgspec import Struct

from rota.cli.display import words
from rota.cli.display.output import json_option, note, print_json, print_table, say, shorten
from rota.cli.work.wait import follow, timeout_option
from rota.schemas.base import codec
from rota.schemas.base.units import plural
from rota.schemas.spec import grid
from rota.schemas.spec.experiment import ExperimentSpec
from rota.sdk.client import Client
from rota.sdk.submission import Submission
from rota.specfile.files import Draft, load_file
from rota.specfile.foreign import FORMATS

DRY_RUN_ROWS = 200

dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Only check it and list its jobs. Needs no cluster."
)

executor_option = click.option(
    "--executor",
    "executors",
    multiple=True,
    metavar="TYPE=COMMAND",
    help="For MLComp's files: the command to run for this type of executor.",
)


@click.command()
@click.argument("file", type=click.Path(path_type=Path, allow_dash=True, readable=False))
@click.option("--wait", "-w", is_flag=True, help="Then follow it to its end, as `rota wait` does.")
@timeout_option
@dry_run_option
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a key: `project=x`, `train.gpus=2`, `train.grid.lr=[0.1]`, or `retries=1` for every job.",
)
@click.option("--after", multiple=True, metavar="REF", help="Wait for another experiment, or a job of one.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["rota", *FORMATS]),
    help="Default: detected from the file's keys.",
)
@executor_option
@json_option
def submit(
    file: Path,
    wait: bool,
    timeout: float | None,
    dry_run: bool,
    overrides: tuple[str, ...],
    after: tuple[str, ...],
    format_name: str | None,
    executors: tuple[str, ...],
    as_json: bool,
) -> None:
    """Submit an experiment file, in YAML or JSON. A FILE of - is standard input.

    \b
    Example:
      rota submit sweep.yaml --wait
      rota submit sweep.yaml --set train.gpus=2 --dry-run
    """
    gc.set_threshold(100_000)  # garbage collection would take half the time of reading 50,000 jobs
    if after:
        overrides += (f"defaults.after={','.join(after)}",)
    draft = load_file(file, overrides, format_name, executors)
    if dry_run:
        print_plan(draft, as_json)
        return
    client = Client()
    conclude(client, client.submit_draft(draft), wait or timeout is not None, timeout, as_json)


def conclude(
    client: Client, submission: Submission, wait: bool, timeout: float | None, as_json: bool
) -> None:
    if not wait:
        announce(submission, as_json)
        return
    warn(submission.warnings)
    note(f"Submitted experiment {submission.id}.")
    sys.exit(follow(client, str(submission.id), timeout, as_json))


def warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")


def announce(submission: Submission, as_json: bool) -> None:
    """Report a submission. Only the id goes to stdout, so that a script can capture it."""
    warn(submission.warnings)
    if as_json:
        print_json({"id": submission.id} | ({"warnings": submission.warnings} if submission.warnings else {}))
        return
    say(str(submission.id))
    note(f"Submitted experiment {submission.id}; `rota wait {submission.id}` follows it.")


def print_plan(draft: Draft, as_json: bool) -> None:
    warn(draft.warnings)
    jobs = _planned(draft.spec)
    if as_json:  # the JSON is written job by job, since a grid may have millions
        write = sys.stdout.buffer.write
        write(b'{"jobs":[')
        for count, job in enumerate(jobs):
            write(b"," * bool(count) + codec.encode(job))
        write(b"]}\n")
        return
    print_table(("JOB", "NEEDS", "PARAMETERS", "COMMAND"), map(_row, islice(jobs, DRY_RUN_ROWS)))
    total = sum(group.size for group in draft.spec.groups.values())
    shown = f"; these are the first {DRY_RUN_ROWS}, and --json lists all" if total > DRY_RUN_ROWS else ""
    note(f"The experiment is valid and has {plural(total, 'job')}{shown}. Nothing was submitted.")


class _Task(Struct):
    name: str
    command: str | list[str]
    count: int


class _Job(Struct):
    name: str
    command: str | list[str] | None
    env: dict[str, str]
    needs: list[str]
    params: dict[str, str]
    tasks: list[_Task]


def _planned(spec: ExperimentSpec) -> Iterator[_Job]:
    for name, group in spec.groups.items():
        for index in range(group.size):
            params = grid.params(group.grid, index)  # a trial has none until it is sampled
            tasks = [
                _Task(task.name, grid.substitute(task.command, params), task.count)
                for task in group.launch.tasks
            ]
            command = tasks[0].command if len(tasks) == 1 else None
            yield _Job(
                group.job_name(name, index), command, group.launch.env | params, group.needs, params, tasks
            )


def _row(job: _Job) -> list[str]:
    command = "; ".join(words.command(task.command) for task in job.tasks[:10])
    return [job.name, words.some(job.needs), shorten(words.pairs(job.params), 60), shorten(command, 120)]
