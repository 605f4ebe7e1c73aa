"""`rota show`: describe an experiment or a job."""

from collections.abc import Iterator

import click

from rota.cli.display import words
from rota.cli.display.efficiency import efficiency_section
from rota.cli.display.jobs import (
    Section,
    failure_output,
    job_row,
    job_sections,
    job_table,
    next_steps,
    title,
    warning_fields,
)
from rota.cli.display.output import Styled, fields, json_option, paint, print_json, shorten, table
from rota.cli.options import at_option, ref_argument
from rota.schemas import views
from rota.schemas.base.ids import EXPERIMENT_OUTCOMES
from rota.sdk.addresses import split_ref
from rota.sdk.client import Client
from rota.sdk.errors import Refused

TABLE_ROWS = 20
SAMPLE_ROWS = 10
LAST_LINES = 8


@click.command()
@ref_argument()
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(0),
    metavar="N",
    help="The first N jobs. Default: up to 20, or the running and failed ones; in JSON, 1,000.",
)
@at_option
@json_option
def show(ref: str, limit: int | None, at: str | None, as_json: bool) -> None:
    """Show an experiment (42, or last), a grid (42/train) or a job (42/train.3).

    \b
    Example:
      rota show last
      rota show 42/train.3 --at 1h
    """
    print_ref(Client(), ref, as_json, limit, at)


def print_ref(
    client: Client, ref: str, as_json: bool, limit: int | None = None, at: str | None = None
) -> None:
    found = client.show(ref, limit=TABLE_ROWS if limit is None and not as_json else limit, at=at)
    if as_json:
        print_json(found)
        return
    if isinstance(found, views.Job):
        sections = job_sections(found, [] if at else failure_output(client, found, LAST_LINES))
    else:
        grid = split_ref(ref)[1]
        sections = _experiment_sections(
            client, found, f"{found.id}/{grid}" if grid else str(found.id), limit, at
        )
    click.echo("\n\n".join("\n".join(section) for section in sections if section))


def _experiment_sections(
    client: Client, experiment: views.Experiment, ref: str, limit: int | None, at: str | None
) -> list[Section]:
    """Render an experiment: all its jobs if they are few or `limit` is given, else the running and failed."""
    counts, total = experiment.counts, sum(experiment.counts.values())
    failed = list(client.jobs(ref, state="failed", at=at, limit=SAMPLE_ROWS)) if "failed" in counts else []
    files = "removed" if experiment.removed else "" if at else _retention(client, ref)
    sections = [_facts(experiment, ref, files, past=at is not None)]
    complete = total <= len(experiment.jobs)
    if not complete:
        sections.append(_group_table(experiment.groups))
    if complete or limit is not None or not (failed or "running" in counts):
        sections.append(job_table(experiment.jobs) if experiment.jobs else [])
        if not complete:
            sections[-1].append(
                paint(f"The first {len(experiment.jobs):,} of {total:,} jobs; --limit shows more.", "dim")
            )
    elif "running" in counts:
        running = list(client.jobs(ref, state="running", at=at, limit=SAMPLE_ROWS))
        sections.append(
            [_heading("Running", len(running), counts["running"]), *job_table(running)] if running else []
        )
    if total == 1 and experiment.jobs:
        sections.append(efficiency_section(experiment.jobs[0].efficiency))
    if failed:
        rows = [_failure_row(job, [] if at else failure_output(client, job, 1)) for job in failed]
        header = ("JOB", "NODE", "PARAMETERS", "CAUSE", "LAST OUTPUT")
        sections.append([_heading("Failed", len(failed), counts["failed"]), *table(header, rows)])
    return sections if at else [*sections, _what_next(experiment, ref, failed)]


def _heading(state: str, shown: int, total: int) -> str:
    return paint(f"{state}, the first {shown} of {total:,}:" if shown < total else f"{state}:", "bold")


def _failure_row(job: views.Job, output: list[str]) -> list[object]:
    name, _state, node, _time, parameters, _metrics, cause = job_row(job)
    return [name, node, parameters, cause, shorten("".join(output).strip(), 80)]


def _facts(experiment: views.Experiment, ref: str, files: str, past: bool) -> Section:
    started, ended = experiment.started_at, experiment.ended_at
    facts = fields(
        [
            ("owner", f"{experiment.user}, in project {experiment.project}"),
            ("submitted", words.moment(experiment.submitted_at)),
            ("took", words.duration(words.unix(ended) - words.unix(started)) if started and ended else ""),
            ("deadline", words.deadline(experiment)),
            ("forecast", words.forecast(experiment, past)),
            ("jobs", words.counts(experiment.counts)),
            *_objectives(experiment.groups),
            ("held", Styled(experiment.held or "", "yellow")),
            ("after", words.some(ref for group in experiment.groups for ref in group.after)),
            ("files", files),
            *warning_fields(experiment.jobs),
        ]
    )
    return [title(f"Experiment {ref} ({experiment.name})", experiment.state), *facts]


def _retention(client: Client, ref: str) -> str:
    try:
        retention = client.retention(ref)
    except Refused:  # the gateway is of a release in which nothing expires
        return ""
    if retention.expired_at:
        return f"expired {words.moment(retention.expired_at)}"
    parts = [f"kept until {words.moment(retention.expires_at)}"] if retention.expires_at else []
    return "; ".join([*parts, f"pinned: {words.some(retention.pins)}"] if retention.pins else parts)


def _objectives(groups: list[views.Group]) -> Iterator[tuple[str, str]]:
    for group in groups:
        if objective := group.objective:
            yield "best", shorten(words.best(objective), 500)
            yield (
                "pruned",
                f"{objective.pruned:,} of the succeeded trials of {group.name}" * bool(objective.pruned),
            )


def _group_table(groups: list[views.Group]) -> list[str]:
    rows = [
        (group.name, words.counts(group.counts), words.some(group.needs + group.after))
        for group in groups[:TABLE_ROWS]
    ]
    return (
        table(("GROUP", "JOBS", "NEEDS"), rows)
        if len(groups) > 1 and any(group.grid for group in groups)
        else []
    )


def _what_next(experiment: views.Experiment, ref: str, failed: list[views.Job]) -> list[str]:
    steps = [(f"rota logs {job.id}", "what it printed") for job in failed[:1] if job.attempts]
    if experiment.held:
        steps.append((f"rota unpause {experiment.id}", "release it, as an admin"))
    if experiment.state not in EXPERIMENT_OUTCOMES:
        steps += [(f"rota why {ref}", "why jobs are waiting")] * ("queued" in experiment.counts)
        steps += [(f"rota unpause {ref}", "let paused jobs go on")] * ("paused" in experiment.counts)
        steps.append((f"rota wait {ref}", "follow its progress"))
    elif experiment.state != "succeeded" and not experiment.removed:
        steps.append((f"rota retry {ref}", "run again what did not succeed"))
    if objective := next((group.objective for group in experiment.groups if group.objective), None):
        order = words.command([objective.metric]) + " --desc" * (objective.direction == "maximize")
        steps.append((f"rota results {ref} --sort {order}", "compare the jobs"))
    elif metric := next((name for job in experiment.jobs if job.params for name in job.metrics), None):
        steps.append((f"rota results {ref} --sort {words.command([metric])}", "compare the jobs"))
    return next_steps(steps)
