"""Reaching into a running job: `exec`, `forward`, `stack` and `signal`."""

import io
import os
import sys
from contextlib import suppress
from itertools import groupby

import click

from rota.cli import errors
from rota.cli.display import terminal
from rota.cli.display.output import json_option, note, paint, print_json, say
from rota.cli.options import command_of, pair, ref_argument
from rota.cli.work import console
from rota.cli.work.controls import report
from rota.schemas import views
from rota.schemas.base.units import plural
from rota.sdk.client import Client
from rota.sdk.errors import Refused

NAMES_SHOWN = 4

_rank = click.IntRange(0, 2**31)


@click.command("exec")
@ref_argument()
@click.argument("command", nargs=-1)
@click.option("-i", "--stdin", "--interactive", "stdin", is_flag=True, help="Pass standard input to it.")
@click.option("-t", "--tty", is_flag=True, help="Give it a terminal.")
@click.option("--rank", type=_rank, default=0, metavar="N", help="In this rank of a gang. Default: 0.")
@click.option("--env", "variables", multiple=True, metavar="NAME=VALUE", help="Set a variable for it.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print its exit code and output as JSON, when it has ended."
)
def exec_(
    ref: str,
    command: tuple[str, ...],
    stdin: bool,
    tty: bool,
    rank: int,
    variables: tuple[str, ...],
    as_json: bool,
) -> None:
    """Run a command inside a running job, with the job's account, folder, variables, GPUs, limits and container.

    One quoted argument goes to a shell, and no command opens one. The exit status is the command's own, or 125 for
    Rota's errors. The command ends with the job.

    \b
    Example:
      rota exec 42 -- nvidia-smi
      rota exec 42/train --rank 3 -it -- bash
    """
    if not command:
        stdin, tty = True, tty or os.isatty(0)
    env = {"TERM": term} if tty and (term := os.environ.get("TERM")) else {}
    env |= dict(pair(text, "--env NAME=VALUE") for text in variables)
    size, collected = terminal.size() if tty else None, (io.BytesIO(), io.BytesIO())
    stdout, stderr = collected if as_json else (sys.stdout.buffer, sys.stderr.buffer)
    with Client().exec(ref, command_of(list(command)), rank=rank, terminal=size, env=env) as process:
        try:
            code = console.connect(process, stdin=stdin, stdout=stdout, stderr=stderr)
        except console.Disconnected as left:
            sys.exit(left.exit_status)
    if process.message:
        note(f"rota: {process.message}")
    if as_json:
        out, err = (each.getvalue().decode(errors="replace") for each in collected)
        where = {"job": process.job, "rank": rank, "node": process.node}
        print_json({**where, "exit_code": code, "stdout": out, "stderr": err})
    sys.exit(code)


@click.command()
@ref_argument()
@click.argument("port_name", required=False)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Listen here. Default: any."
)
@click.option("--rank", type=_rank, default=0, metavar="N", help="To this rank of a gang. Default: 0.")
@json_option
def forward(ref: str, port_name: str | None, port: int, rank: int, as_json: bool) -> None:
    """Serve one of a job's named ports on this machine's loopback, until Ctrl-C or the job's end.

    It carries any TCP protocol. PORT_NAME may be left out if the job has one port.

    \b
    Example:
      rota run -d --port jupyter -- 'jupyter lab --port $ROTA_PORT_JUPYTER'
      rota forward last jupyter --port 8888
    """
    with Client().forward(ref, port_name, port=port, rank=rank) as forwarded, suppress(KeyboardInterrupt):
        forwarded.on_notice = lambda sentence: note(f"rota: {sentence}")
        if as_json:
            print_json(
                {"url": forwarded.url, "port": forwarded.port, "job": forwarded.job, "name": forwarded.name}
            )
        else:
            say(forwarded.url)
            note(f"Forwarding the port {forwarded.name} of {forwarded.job}. Ctrl-C stops this.")
        try:
            forwarded.wait()
        except Refused as refusal:
            if refusal.status != 409:
                raise
            note(str(refusal))


@click.command()
@ref_argument()
@click.argument("name", metavar="SIGNAL")
@click.option("--rank", type=_rank, metavar="N", help="Only to this rank of a gang.")
@click.option("--all", "all_processes", is_flag=True, help="To every process of the job.")
@json_option
def signal(ref: str, name: str, rank: int | None, all_processes: bool, as_json: bool) -> None:
    """Send a signal to a running job, or to all the running jobs of a grid or an experiment.

    HUP, INT, QUIT, TERM and KILL go to the command's process group. Another signal goes only to the processes that
    handle it, if any do, so that it does not kill a `tee` or a shell beside them.

    \b
    Example:
      rota signal 42/train USR1
    """
    report(Client().signal(ref, name, rank=rank, all_processes=all_processes), as_json)


@click.command()
@ref_argument()
@click.option("--rank", type=_rank, metavar="N", help="Only of this rank of a gang.")
@json_option
def stack(ref: str, rank: int | None, as_json: bool) -> None:
    """Print the Python stacks of every process of a running job, with identical ones grouped.

    Main threads come first, and among them the stack that the fewest ranks share. The exit status is 1 if no stack
    could be read.

    \b
    Example:
      rota stack 42/train
    """
    found = Client().stack(ref, rank=rank)
    if as_json:
        print_json(found)
    else:
        _print_stacks(found)
    sys.exit(0 if found.stacks else errors.FAILED)


def _print_stacks(found: views.Stacks) -> None:
    for each in found.stacks:
        threads = each.threads
        where = (
            f"{_ranks([thread.rank for thread in threads])} on {_some([thread.node for thread in threads])}"
        )
        names = _some([thread.name or ("MainThread" if thread.main else "unnamed") for thread in threads])
        which = f"process {threads[0].pid}" if len(threads) == 1 else plural(len(threads), "thread")
        click.echo(f"{paint(where, 'bold')}  {paint(f'{names}, {which}', 'dim')}")
        for frame in each.frames:
            click.echo(f"    {paint(frame.function, None)}  {paint(f'{frame.file}:{frame.line}', 'dim')}")
        click.echo()
    for message in dict.fromkeys(problem.message for problem in found.problems):
        alike = [problem for problem in found.problems if problem.message == message]
        note(f"{_ranks([each.rank for each in alike])} on {_some([each.node for each in alike])}: {message}")


def _ranks(numbers: list[int]) -> str:
    """`rank 2`, or `ranks 0-1, 3`."""
    ranks = sorted(set(numbers))
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda each: each[1] - each[0])]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"{'ranks' if ranks[1:] else 'rank'} {spans}"


def _some(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - NAMES_SHOWN
    return ", ".join(distinct[:NAMES_SHOWN]) + f" and {more} more" * (more > 0)
