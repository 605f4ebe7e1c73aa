"""`rota show`."""

import click

from rota.cli import words
from rota.cli.options import at_option, ref_argument
from rota.cli.output import Styled, fields, json_option, paint, print_json, safe, shorten, table
from rota.schemas import views
from rota.schemas.ids import EXPERIMENT_OUTCOMES
from rota.sdk.addresses import split_ref
from rota.sdk.client import Client

TABLE_ROWS = 20
FAILURES_SHOWN = 10
TASKS_SHOWN = 30


@click.command()
@ref_argument()
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(0),
    metavar="N",
    help="The first N jobs. Default: 20; in JSON, 1,000.",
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
        sections = _job_sections(found)
    else:
        grid = split_ref(ref)[1]
        ref = f"{found.id}/{grid}" if grid else str(found.id)
        failed = (
            list(client.jobs(ref, state="failed", at=at, limit=FAILURES_SHOWN))
            if "failed" in found.counts
            else []
        )
        sections = _experiment_sections(found, ref, failed)
    click.echo("\n\n".join("\n".join(section) for section in sections if section))


def _title(text: str, state: str) -> str:
    return f"{paint(text, 'bold')}: {paint(*words.state(state))}"


def _experiment_sections(experiment: views.Experiment, ref: str, failed: list[views.Job]) -> list[list[str]]:
    started, ended = experiment.started_at, experiment.ended_at
    total = sum(experiment.counts.values())
    facts = fields(
        [
            ("owner", f"{experiment.user}, in project {experiment.project}"),
            ("submitted", words.moment(experiment.submitted_at)),
            ("took", words.duration(words.unix(ended) - words.unix(started)) if started and ended else ""),
            ("deadline", words.moment(experiment.deadline_at)),
            ("forecast", words.forecast(experiment)),
            ("jobs", words.counts(experiment.counts)),
            ("held", Styled(experiment.held or "", "yellow")),
            ("files", "removed" if experiment.removed else ""),
        ]
    )
    sections = [[_title(f"Experiment {ref} ({experiment.name})", experiment.state), *facts]]
    if total <= len(experiment.jobs):
        sections.append(_job_table(experiment.jobs))
    else:
        sections.append(_group_table(experiment.groups) if len(experiment.groups) > 1 else [])
        more = f"The first {len(experiment.jobs):,} of {total:,} jobs; --limit shows more."
        sections.append([*_job_table(experiment.jobs), paint(more, "dim")] if experiment.jobs else [])
        if failed:
            title = f"{experiment.counts['failed']:,} failed" + (
                ", among them" * (len(failed) < experiment.counts["failed"])
            )
            sections.append([paint(f"{title}:", "bold"), *_job_table(failed)])
    return [*sections, _next_steps(experiment, ref, failed)]


def _group_table(groups: list[views.Group]) -> list[str]:
    rows = [
        (group.name, words.counts(group.counts), words.some(group.needs)) for group in groups[:TABLE_ROWS]
    ]
    return table(("GROUP", "JOBS", "NEEDS"), rows) if any(group.grid for group in groups) else []


def _job_table(jobs: list[views.Job]) -> list[str]:
    return table(("JOB", "STATE", "NODE", ">TIME", "PARAMETERS", "METRICS", "NOTE"), map(job_row, jobs))


def job_row(job: views.Job) -> list[object]:
    last = job.attempts[-1] if job.attempts else None
    return [
        job.name,
        words.state(job.state),
        words.some((rank.node for rank in last.ranks), 2) if last else "",
        words.duration(job.elapsed),
        shorten(words.pairs(job.params), 48),
        shorten(words.pairs(job.metrics), 48),
        shorten(_note(job), 100),
    ]


def _note(job: views.Job) -> str:
    parts = [f"attempt {len(job.attempts)}" if len(job.attempts) > 1 else ""]
    if job.state in ("running", "paused"):
        left = f"{words.duration(job.remaining)} left" if job.remaining else ""
        parts += [
            words.percent(job.progress),
            left,
            *(f"{name} at {address}" for name, address in job.ports.items()),
        ]
    else:
        parts.append(words.ending(job.reason, job.exit_code, job.message))
    return ", ".join(filter(None, parts))


def _next_steps(experiment: views.Experiment, ref: str, failed: list[views.Job]) -> list[str]:
    steps = [(f"rota logs {job.id}", "what it printed") for job in failed[:1] if job.attempts]
    if experiment.held:
        steps.append((f"rota unpause {experiment.id}", "release it, as an admin"))
    if experiment.state not in EXPERIMENT_OUTCOMES:
        steps += [(f"rota why {ref}", "why jobs are waiting")] * ("queued" in experiment.counts)
        steps.append((f"rota wait {ref}", "follow its progress"))
    elif experiment.state != "succeeded" and not experiment.removed:
        steps.append((f"rota retry {ref}", "run again what did not succeed"))
    if metric := next((name for job in experiment.jobs if job.params for name in job.metrics), None):
        steps.append((f"rota results {ref} --sort {words.command([metric])}", "compare the jobs"))
    return _steps(steps)


def _steps(steps: list[tuple[str, str]]) -> list[str]:
    return table(("", ""), [(command, Styled(f"# {purpose}", "dim")) for command, purpose in steps])


def _job_sections(job: views.Job) -> list[list[str]]:
    running = job.state in ("running", "paused")
    limit = job.resources.time_limit
    facts = fields(
        [
            ("cause", words.ending(job.reason, job.exit_code, job.message)),
            ("command", shorten(words.command(job.command), 2000)),
            ("parameters", words.pairs(job.params)),
            (
                "env",
                shorten(
                    words.pairs({name: "…" if text is None else text for name, text in job.env.items()}), 500
                ),
            ),
            ("resources", words.resources(job.resources)),
            ("priority", job.priority or ""),
            ("time", words.duration(job.elapsed)),
            ("time limit", words.duration(limit)),
            ("progress", words.percent(job.progress) if running else ""),
            ("left", words.duration(job.remaining)),
            ("metrics", words.pairs(job.metrics)),
            *((f"port {name}", address) for name, address in job.ports.items()),
            ("outputs", job.output_dir),
        ]
    )
    steps = [(f"rota why {job.id}", "why it is waiting")] * (job.state in ("queued", "blocked"))
    steps += [(f"rota logs {job.id}" + " -f" * running, "what it printed")] * bool(job.attempts)
    steps += [(f"rota retry {job.id}", "run it again")] * (job.state in ("failed", "cancelled"))
    sections = [[_title(f"Job {safe(job.id)}", job.state), *facts]]
    if job.attempts:
        sections += [_attempt_table(job.attempts), _task_table(job.attempts[-1])]
    return [*sections, _steps(steps)]


def _attempt_table(attempts: list[views.Attempt]) -> list[str]:
    def row(attempt: views.Attempt) -> list[object]:
        start, end = attempt.started_at, attempt.ended_at
        seats = (
            rank.node + (f" GPU {','.join(map(str, rank.gpus))}" if rank.gpus else "")
            for rank in attempt.ranks
        )
        peaks = [
            rank.usage.peak_memory_bytes
            for rank in attempt.ranks
            if rank.usage and rank.usage.peak_memory_bytes
        ]
        return [
            attempt.number,
            words.some(seats, 4),
            words.local(start),
            words.duration(words.unix(end) - words.unix(start)) if start and end else "",
            words.size(max(peaks, default=None)),
            words.ending(attempt.reason, attempt.exit_code, attempt.message) or ("succeeded" if end else ""),
        ]

    return table(
        (">ATTEMPT", "NODE", "STARTED", ">TIME", ">PEAK MEMORY", "END"), map(row, attempts[-TABLE_ROWS:])
    )


def _task_table(attempt: views.Attempt) -> list[str]:
    if {task.name for task in attempt.tasks} <= {"main"}:
        return []
    gang = len(attempt.ranks) > 1
    rows = [
        (
            task.name,
            task.rank if gang else "",
            words.local(task.started_at),
            words.duration(task.elapsed),
            task.exit_code,
        )
        for task in attempt.tasks[-TASKS_SHOWN:]
    ]
    return table(("TASK", ">RANK", "STARTED", ">TIME", ">EXIT CODE"), rows)
