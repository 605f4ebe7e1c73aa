"""Render jobs for a terminal: as rows of a table, or one job in detail."""

from contextlib import suppress

import click

from rota.cli.display import words
from rota.cli.display.efficiency import efficiency_section
from rota.cli.display.output import Styled, fields, paint, safe, shorten, table
from rota.schemas import views
from rota.sdk.client import Client
from rota.sdk.errors import Refused

ATTEMPTS_SHOWN = 20
TASKS_SHOWN = 30
WARNINGS_SHOWN = 16
OUTPUT_TAIL_BYTES = 4096

Section = list[str]
"""A block of output lines. Sections are separated by a blank line."""


def title(text: str, state: str) -> str:
    return f"{paint(text, 'bold')}: {paint(*words.state(state))}"


def job_table(jobs: list[views.Job]) -> list[str]:
    return table(("JOB", "STATE", "NODE", ">TIME", "PARAMETERS", "METRICS", "NOTE"), map(job_row, jobs))


def job_row(job: views.Job) -> list[object]:
    last = job.attempts[-1] if job.attempts else None
    return [
        job.name,
        words.job_state(job),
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
            f"idle GPUs: stops {words.relative(job.idle_stop_at)}" if job.idle_stop_at else "",
            words.percent(job.progress),
            left,
            *(f"{name} at {address}" for name, address in job.ports.items()),
        ]
    else:
        parts.append(words.ending(job.reason, job.exit_code, job.message))
    return ", ".join(filter(None, parts))


def next_steps(steps: list[tuple[str, str]]) -> list[str]:
    return table(("", ""), [(command, Styled(f"# {purpose}", "dim")) for command, purpose in steps])


def job_sections(job: views.Job, output: list[str]) -> list[Section]:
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
            ("staging", _staging(job.attempts[-1]) if job.attempts else ""),
            ("time", words.duration(job.elapsed)),
            ("time limit", words.duration(limit)),
            ("progress", words.percent(job.progress) if running else ""),
            ("left", words.duration(job.remaining)),
            ("metrics", words.pairs(job.metrics)),
            *((f"port {name}", address) for name, address in job.ports.items()),
            ("outputs", job.output_dir),
            *warning_fields([job]),
        ]
    )
    steps = [(f"rota why {job.id}", "why it is waiting")] * (job.state in ("queued", "blocked"))
    steps += [(f"rota logs {job.id}" + " -f" * running, "what it printed")] * bool(job.attempts)
    steps += [(f"rota unpause {job.id}", "let it go on")] * (job.state == "paused")
    steps += [(f"rota retry {job.id}", "run it again")] * (job.state in ("failed", "cancelled"))
    sections = [[title(f"Job {safe(job.id)}", job.state), *facts]]
    if job.attempts:
        sections += [
            _attempt_table(job.attempts),
            _task_table(job.attempts[-1]),
            efficiency_section(job.efficiency),
        ]
    if output:
        sections.append([paint("Its output ends:", "dim"), *(f"  {line}" for line in output)])
    return [*sections, next_steps(steps)]


def _attempt_table(attempts: list[views.Attempt]) -> list[str]:
    def row(attempt: views.Attempt) -> list[object]:
        start, end = attempt.started_at, attempt.ended_at
        reason = "declined" if attempt.declined else attempt.reason
        placements = (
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
            words.some(placements, 4),
            words.local(start),
            _staging(attempt),
            words.duration(words.unix(end) - words.unix(start)) if start and end else "",
            words.size(max(peaks, default=None)),
            words.ending(reason, attempt.exit_code, attempt.message) or ("succeeded" if end else ""),
        ]

    header = (">ATTEMPT", "NODE", "STARTED", ">STAGING", ">TIME", ">PEAK MEMORY", "END")
    return table(header, map(row, attempts[-ATTEMPTS_SHOWN:]))


def _staging(attempt: views.Attempt) -> str:
    return "under way" if not (attempt.started_at or attempt.ended_at) else words.duration(attempt.staging)


def warning_fields(jobs: list[views.Job]) -> list[tuple[str, Styled]]:
    """The warnings of each job's last attempt. One that many jobs share is given once."""
    texts = dict.fromkeys(text for job in jobs for attempt in job.attempts[-1:] for text in attempt.warnings)
    return [("warning", Styled(text, "yellow")) for text in list(texts)[:WARNINGS_SHOWN]]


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


def failure_output(client: Client, job: views.Job, lines: int) -> list[str]:
    """The last lines of output of a failed job, from the rank that failed. They usually show the error."""
    if job.state != "failed" or job.reason not in ("exit", "signal"):
        return []
    ranks = job.attempts[-1].ranks
    rank = next(
        (rank.rank for rank in ranks if (rank.reason, rank.exit_code) == (job.reason, job.exit_code)), 0
    )
    end = b""
    with suppress(Refused):  # the output has expired, or was removed
        for data in client.logs(job.id, rank=rank, tail=lines + 2):
            end = (end + data)[-OUTPUT_TAIL_BYTES:]
    text = click.unstyle(end.decode(errors="replace")).expandtabs()
    written = [line.rstrip().rpartition("\r")[2] for line in text.split("\n") if line.strip()]
    return [safe(shorten(line, 200)) for line in written[-lines:]]
