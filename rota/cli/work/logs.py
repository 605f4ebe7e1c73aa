"""`rota logs`: print or follow jobs' output."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import click

from rota.cli.display import labelled_output
from rota.cli.display.output import json_option, note, print_json
from rota.cli.options import ref_argument
from rota.schemas import views
from rota.schemas.messages.logs import Chunk
from rota.sdk.client import Client
from rota.sdk.sockets import Output


@click.command()
@ref_argument()
@click.option("--follow", "-f", is_flag=True, help="Keep streaming until the jobs have ended.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Of this attempt. Default: the last.")
@click.option("--rank", type=click.IntRange(0), metavar="N", help="Of this rank of a gang. Default: 0.")
@click.option("--tail", "-n", type=click.IntRange(0), metavar="N", help="Only the last N lines of each job.")
@json_option
def logs(
    ref: str, follow: bool, attempt: int | None, rank: int | None, tail: int | None, as_json: bool
) -> None:
    """Print what a job wrote to stdout and stderr, byte for byte.

    For several jobs, each line starts with its job's name.

    \b
    Example:
      rota logs last -f
      rota logs 42/train.3 --tail 20
    """
    client = Client()
    found = client.show(ref, limit=2)
    jobs = [found] if isinstance(found, views.Job) else found.jobs
    single = len(jobs) == 1
    if single:
        ref = jobs[0].id
    elif not isinstance(found, views.Job):
        ref = "/".join([str(found.id), *ref.split("/")[1:]])
    if follow:
        outputs = client.follow_logs(ref, attempt=attempt, rank=rank or 0, tail=tail)
    elif single and not jobs[0].attempts:
        note(f"{ref} is {jobs[0].state} and has not run, so it has no output.")
        return
    else:
        outputs = _written(
            client, jobs if single else _that_ran(client, ref, attempt, rank), attempt, rank, tail
        )
    if as_json:
        for output in outputs:
            print_json(_as_document(output))
    else:
        write_output(outputs, sys.stdout.buffer, labelled=not single)


def _as_document(output: Output) -> dict[str, object]:
    chunk = Chunk.of("", *output)
    content = {"base64": chunk.base64} if chunk.text is None else {"text": chunk.text}
    return {"job": output.job, "attempt": output.attempt, "rank": output.rank, **content}


def _that_ran(client: Client, ref: str, attempt: int | None, rank: int | None) -> Iterator[views.Job]:
    for job in client.jobs(ref):
        if any(attempt in (None, ran.number) and len(ran.ranks) > (rank or 0) for ran in job.attempts):
            yield job


def _written(
    client: Client, jobs: Iterable[views.Job], attempt: int | None, rank: int | None, tail: int | None
) -> Iterator[Output]:
    for job in jobs:
        number, offset = attempt or job.attempts[-1].number, 0
        for data in client.logs(job.id, attempt=number, rank=rank, tail=tail):
            yield Output(job.id, number, rank or 0, offset, data)
            offset += len(data)


def write_output(outputs: Iterable[Output], stream: BinaryIO, labelled: bool) -> None:
    if not labelled:
        pieces: Iterable[bytes] = (output.data for output in outputs)
    elif stream.isatty() and os.environ.get("TERM") != "dumb":
        pieces = labelled_output.for_terminal(outputs)
    else:
        pieces = labelled_output.for_file(outputs)
    for data in pieces:
        stream.write(data)
        stream.flush()
