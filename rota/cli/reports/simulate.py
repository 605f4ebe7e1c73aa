"""`rota simulate`: run the real scheduler on a virtual clock, on the cluster's history or on trace files."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from rota.cli.display.output import json_option, note, print_csv, print_json, print_table, say
from rota.cli.errors import UNREACHABLE, Failure
from rota.fs.os_errors import writing
from rota.schemas.base import codec
from rota.schemas.base.units import format_duration, plural
from rota.schemas.http.simulation import Comparison, Progress, Scenario, Summary, Waits

if TYPE_CHECKING:
    from rota.schemas.spec.inventory import Inventory
    from rota.specfile.formats.traces import TraceJob

T = TypeVar("T")
REDRAW_SECONDS = 0.1
LOG_SECONDS = 2.0
"""The interval between progress lines when stderr is not a terminal."""
MAX_USERS_SHOWN = 30

_NOTHING_TO_SIMULATE = "There is nothing to simulate; give --history, or both --nodes-file and --jobs-file."
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.option("--history", is_flag=True, help="Replay this cluster's history.")
@click.option("--since", metavar="TIME", help="Start the replay at this time, or age such as 7d.")
@click.option(
    "--add-nodes", multiple=True, metavar="NxG[:MODEL]", help="Add N nodes of G GPUs, such as 2x8:A100."
)
@click.option("--remove-node", multiple=True, metavar="NAME", help="Leave this node out.")
@click.option("--policy", multiple=True, metavar="KEY=VALUE", help="Such as max_gpus=8 or user:ada:weight=2.")
@click.option("--user", metavar="USER", help="Apply --policy KEY=VALUE to this user.")
@click.option("--project", metavar="PROJECT", help="Apply --policy KEY=VALUE to this project.")
@click.option("--nodes-file", type=_FILE, help="CSV: name, cpus, memory, gpus, gpu_model. Or from sinfo.")
@click.option("--jobs-file", type=_FILE, help="CSV: name, submit, duration and more. Or from sacct, or SWF.")
@click.option("--no-queue", is_flag=True, help="Drop a job that cannot start when it arrives.")
@click.option("--placements", type=_FILE, help="Write where and when each rank ran to this CSV file.")
@json_option
def simulate(
    history: bool,
    since: str | None,
    add_nodes: tuple[str, ...],
    remove_node: tuple[str, ...],
    policy: tuple[str, ...],
    user: str | None,
    project: str | None,
    nodes_file: Path | None,
    jobs_file: Path | None,
    no_queue: bool,
    placements: Path | None,
    as_json: bool,
) -> None:
    """Try other hardware or policy on the cluster's past, or on a workload in files.

    \b
    Example:
      rota simulate --history --since 7d --add-nodes 2x8:A100
      rota simulate --nodes-file nodes.csv --jobs-file jobs.csv --placements out.csv
      rota simulate --nodes-file sinfo.txt --jobs-file sacct.txt
    """
    scenario = Scenario(since, list(add_nodes), list(remove_node), _scoped(policy, user, project))
    if history and (nodes_file or jobs_file or no_queue or placements):
        raise Failure(
            "--nodes-file, --jobs-file, --no-queue and --placements do not go with --history; drop either."
        )
    if since and not history:
        raise Failure("--since is for the cluster's past; add --history.")
    with _progress_line() as progress:
        if history:
            comparison = _simulate_history(scenario, progress)
        elif jobs_file:
            comparison = _simulate_files(nodes_file, jobs_file, scenario, not no_queue, placements, progress)
        else:
            raise Failure(_NOTHING_TO_SIMULATE)
    if as_json:
        print_json(comparison)
    else:
        _print(comparison)


def _scoped(policy: tuple[str, ...], user: str | None, project: str | None) -> list[str]:
    if (user and project) or ((user or project) and not policy):
        raise Failure("Give --policy with one of --user and --project, or write it like user:ada:weight=2.")
    scope = f"user:{user}:" if user else f"project:{project}:" if project else ""
    return [text if ":" in text.partition("=")[0] else scope + text for text in policy]


def _simulate_history(scenario: Scenario, progress: Callable[[float], None]) -> Comparison:
    from rota.sdk.client import Client

    with Client().http.open("POST", "/v1/simulations?progress=true", codec.encode(scenario)) as response:
        for line in response:
            step = codec.decode(line, Progress)
            if step.error is not None:
                raise Failure(step.error)
            if step.result is not None:
                return step.result
            progress(step.progress)
    raise Failure("The gateway stopped before the simulation had ended; try again.", UNREACHABLE)


def _read_files(nodes_file: Path | None, jobs_file: Path) -> "tuple[dict[str, Inventory], list[TraceJob]]":
    from rota.specfile.formats.traces import read_jobs, read_nodes
    from rota.specfile.formats.workload_logs import read_log, read_sinfo

    def noting(path: Path, read: Callable[[Path], tuple[T, list[str]]]) -> T:
        found, columns = read(path)
        if columns:
            note(f"{path}: ignoring the column{'s' * (len(columns) > 1)} {', '.join(columns)}.")
        return found

    nodes = (read_sinfo(nodes_file) or noting(nodes_file, read_nodes)) if nodes_file else {}
    if log := read_log(jobs_file, nodes):
        if log.left_out:
            note(
                f"{jobs_file}: leaving out {plural(log.left_out, 'job')} that never ran, or whose end is not known."
            )
        return log.nodes, log.jobs
    if not nodes:
        raise Failure(_NOTHING_TO_SIMULATE)
    return nodes, noting(jobs_file, read_jobs)


def _simulate_files(
    nodes_file: Path | None,
    jobs_file: Path,
    scenario: Scenario,
    queue: bool,
    placements: Path | None,
    progress: Callable[[float], None],
) -> Comparison:
    from rota.scheduler.simulator.trace import Trace

    if (
        placements
        and placements.exists()
        and any(placements.samefile(each) for each in (nodes_file, jobs_file) if each)
    ):
        raise Failure(f"--placements would overwrite {placements}; name another file.")
    nodes, jobs = _read_files(nodes_file, jobs_file)
    try:
        trace = Trace(nodes, jobs, scenario, queue=queue)
    except ValueError as error:
        raise Failure(str(error)) from None
    if placements is None:
        return trace.play(progress)
    with (
        writing(placements),
        placements.open("w", encoding="utf-8", newline="") as file,
        redirect_stdout(file),
    ):
        comparison = trace.play(progress)
        print_csv(
            ("name", "rank", "start", "end", "node", "gpus"),
            (
                (
                    each.name,
                    rank,
                    _number(each.start),
                    _number(each.end),
                    placement.node,
                    "|".join(map(str, placement.gpus)),
                )
                for each in trace.placements
                for rank, placement in enumerate(each.ranks)
            ),
        )
    return comparison


def _number(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.6f}".rstrip("0").removesuffix(".")


@contextmanager
def _progress_line() -> Iterator[Callable[[float], None]]:
    terminal = sys.stderr.isatty()
    shown_at = time.monotonic()

    def show(done: float) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= (REDRAW_SECONDS if terminal else LOG_SECONDS):
            shown_at = time.monotonic()
            click.echo("\r" * terminal + f"Simulating: {done:.0%}", err=True, nl=not terminal)

    try:
        yield show
    finally:
        if terminal:
            click.echo("\r\x1b[K", err=True, nl=False)


def _print(comparison: Comparison) -> None:
    runs = {"ACTUAL": comparison.actual, "SIMULATED": comparison.simulated}
    summaries = {name: run for name, run in runs.items() if run is not None}
    since = f" from {comparison.since[:19]}Z" if comparison.since else ""
    say(
        f"{format_duration(comparison.seconds)}{since}. {'; '.join(comparison.changes) or 'Nothing changed'}."
    )
    say()
    columns = [_figures(run) for run in summaries.values()]
    rows = [(label, *(column[label] for column in columns)) for label in columns[0]]
    print_table(("", *(f">{name}" for name in summaries)), rows)

    users = {user: waits for run in summaries.values() for user, waits in run.users.items()}
    if len(users) > 1:
        say()
        header = [f">{name} {figure}" for name in summaries for figure in ("MEDIAN", "P95")]
        busiest = sorted(users, key=lambda user: (-users[user].jobs, user))[:MAX_USERS_SHOWN]
        print_table(
            ("WAITS OF", ">JOBS", *header),
            [
                (
                    user,
                    f"{users[user].jobs:,}",
                    *(c for run in summaries.values() for c in _pair(run.users.get(user))),
                )
                for user in busiest
            ],
        )
        if len(users) > len(busiest):
            say(f"and {len(users) - len(busiest):,} more users, which --json lists")


def _figures(run: Summary) -> dict[str, str]:
    return {
        "Jobs started": f"{run.waits.jobs:,}",
        "Never started": f"{run.never_started:,}",
        "Mean wait": _duration(run.waits.mean),
        "Median wait": _duration(run.waits.median),
        "p95 wait": _duration(run.waits.p95),
        "Longest wait": _duration(run.waits.max),
        "CPU utilisation": _share(run.utilisation.cpus),
        "GPU utilisation": _share(run.utilisation.gpus),
        "Missed deadlines": f"{run.missed_deadlines:,} of {run.deadlines:,}",
        "Preemptions": f"{run.preemptions:,}",
        "Last activity after": format_duration(run.makespan),
    }


def _pair(waits: Waits | None) -> tuple[str, str]:
    return (_duration(waits.median), _duration(waits.p95)) if waits else ("-", "-")


def _duration(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(seconds)


def _share(part: float | None) -> str:
    return "-" if part is None else f"{part:.1%}"
