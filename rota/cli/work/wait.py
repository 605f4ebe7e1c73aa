"""`rota wait`, and the live progress that other commands show too."""

import math
import sys
import time
from collections.abc import Iterator, Mapping

import click

from rota.cli import errors
from rota.cli.display import words
from rota.cli.display.jobs import job_row
from rota.cli.display.output import Styled, json_option, note, paint, shorten, table
from rota.cli.display.screen import Screen, is_terminal
from rota.cli.options import ref_argument, seconds
from rota.cli.reports.show import print_ref
from rota.schemas import views
from rota.schemas.base.ids import EXPERIMENT_OUTCOMES, JobState
from rota.sdk.addresses import split_ref
from rota.sdk.client import Client

REDRAW_SECONDS = (0.4, 1.0)
REPORT_SECONDS = (2.0, 30.0)
"""The first and the longest interval between polls. It grows, because a long wait needs fewer updates."""
BAR_WIDTH = 24
GROUPS_SHOWN = 8
RUNNING_SHOWN = 6

timeout_option = click.option(
    "--timeout", metavar="DURATION", callback=seconds, help="Give up after this long, with exit status 124."
)


@click.command()
@ref_argument()
@timeout_option
@json_option
def wait(ref: str, timeout: float | None, as_json: bool) -> None:
    """Follow progress until the work ends, and then show it. The exit status is 0 only on success.

    \b
    Example:
      rota wait last --timeout 10m && echo done
    """
    sys.exit(follow(Client(), ref, timeout, as_json))


def follow(client: Client, ref: str, timeout: float | None = None, as_json: bool = False) -> int:
    """Show progress on stderr until `ref` ends, then print it as `rota show` does. Returns the exit status."""
    summary = client.poll(ref)
    job = split_ref(ref)[1]
    ref = f"{summary.id}/{job}" if job else str(summary.id)
    try:
        if summary.state not in EXPERIMENT_OUTCOMES:
            summary = (_draw if is_terminal(sys.stderr) else _report)(client, ref, timeout)
    except KeyboardInterrupt:
        note_detached(ref, f"rota wait {ref}")
        return errors.INTERRUPTED
    print_ref(client, ref, as_json)
    if summary.state not in EXPERIMENT_OUTCOMES:
        note(
            f"rota: {ref} is still {summary.state} after {words.duration(timeout)}; `rota wait {ref}` waits on."
        )
        return errors.TIMED_OUT
    return 0 if summary.state == "succeeded" and set(summary.counts) != {"skipped"} else errors.FAILED


def note_detached(ref: str, follow_command: str) -> None:
    note()
    note(f"Detached; the work goes on. `{follow_command}` follows it, and `rota cancel {ref}` stops it.")


def _polls(
    client: Client, ref: str, timeout: float | None, pace: tuple[float, float]
) -> Iterator[views.ExperimentSummary]:
    """Yield summaries at growing intervals. The last is yielded when `ref` ends or the timeout passes."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    every, slowest = pace
    while True:
        summary = client.poll(ref, max(0.0, min(every, deadline - time.monotonic())))
        yield summary
        if summary.state in EXPERIMENT_OUTCOMES or time.monotonic() >= deadline:
            return
        every = min(slowest, 1.1 * every)


def _report(client: Client, ref: str, timeout: float | None) -> views.ExperimentSummary:
    """Follow progress in a file or a pipe, by printing a line whenever the job counts change."""
    reported = explained = None
    for summary in _polls(client, ref, timeout, REPORT_SECONDS):
        if summary.state in EXPERIMENT_OUTCOMES:
            break
        if summary.counts != reported:
            note("; ".join(filter(None, [f"{ref}: {words.counts(summary.counts)}", words.forecast(summary)])))
        if _is_stuck(summary, reported) and summary.counts != explained:
            note(client.why(ref).summary)
            explained = summary.counts
        reported = summary.counts
    return summary


def _draw(client: Client, ref: str, timeout: float | None) -> views.ExperimentSummary:
    before = None
    with Screen(sys.stderr) as screen:
        for summary in _polls(client, ref, timeout, REDRAW_SECONDS):
            if summary.state not in EXPERIMENT_OUTCOMES:
                why = ["", paint(client.why(ref).summary, "yellow")] if _is_stuck(summary, before) else []
                screen.draw(_progress(client, ref, summary) + why)
            before = summary.counts
    return summary


def _is_stuck(summary: views.ExperimentSummary, counts_before: Mapping[JobState, int] | None) -> bool:
    """Whether no job is running, and any that are starting or stopping have not changed since the last poll."""
    moving = "starting" in summary.counts or "stopping" in summary.counts
    return "running" not in summary.counts and (not moving or summary.counts == counts_before)


def _progress(client: Client, ref: str, summary: views.ExperimentSummary) -> list[str]:
    found = client.show(ref, limit=1)
    title = f"{paint(f'{ref} ({summary.name})', 'bold')}: {paint(*words.state(summary.state))}"
    lines = [", ".join(filter(None, [title, words.forecast(summary)]))]
    if isinstance(found, views.Job):
        running = [found]
    else:
        running = list(client.jobs(ref, state="running", limit=RUNNING_SHOWN))
        few = len(found.groups) <= GROUPS_SHOWN
        lines += _bars(
            {group.name: group.counts for group in found.groups} if few else {"jobs": found.counts}, running
        )
    if running:
        lines += ["", *table([""] * 7, map(job_row, running))]
    return lines


def _bars(groups: Mapping[str, Mapping[JobState, int]], running: list[views.Job]) -> list[str]:
    def row(name: str, counts: Mapping[JobState, int]) -> list[object]:
        ended, total = words.ended(counts), sum(counts.values())
        done = ended + sum(job.progress or 0 for job in running if job.group == name)
        filled = min(BAR_WIDTH, int(BAR_WIDTH * done / total))
        colour = "red" if counts.get("failed") else "green" if done else "dim"
        bar = Styled("█" * filled + "░" * (BAR_WIDTH - filled), colour)
        return [shorten(name, 24), bar, f"{ended:,}/{total:,}", words.counts(counts)]

    return table(("", "", ">", ""), [row(*group) for group in groups.items()])
