"""`rota provenance` and `diff`."""

import shlex
from collections.abc import Iterator

import click

from rota.cli.display import words
from rota.cli.display.output import Styled, fields, json_option, note, paint, print_json, print_table, say
from rota.cli.options import ref_argument
from rota.schemas.base.units import plural
from rota.schemas.http.provenance import (
    MAX_JOBS,
    AttemptProvenance,
    Code,
    FileChange,
    JobProvenance,
    Origin,
    RankProvenance,
)
from rota.sdk.client import Client

SHOWN_JOBS = 10
UNKNOWN = "unknown"

_LINE_COLOURS = {"+": "green", "-": "red", "@": "cyan"}

Field = tuple[str, object]


@click.command()
@ref_argument()
@click.option(
    "--limit",
    type=click.IntRange(1, MAX_JOBS),
    metavar="N",
    help=f"Describe this many jobs. Default: {SHOWN_JOBS}, or 100 with --json.",
)
@json_option
def provenance(ref: str, limit: int | None, as_json: bool) -> None:
    """Show who ran something, with what code, on what hardware, and the same for its inputs in turn.

    \b
    Example:
      rota provenance 42/train.3
    """
    found = Client().provenance(ref, limit=limit or (None if as_json else SHOWN_JOBS))
    if as_json:
        print_json(found)
        return
    _print_origin(found, "")
    for source in found.sources:
        say()
        _print_origin(source, "Input ")
    for text in found.notes:
        note(text)


def _print_origin(origin: Origin, title: str) -> None:
    click.echo(paint(f"{title}{origin.ref}  {origin.name}", "bold"))
    _print_fields(
        ("submitted", f"by {origin.user}, in {origin.project}, at {words.local(origin.submitted_at)}"),
        ("rerun of", origin.rerun_of),
        ("schedule", origin.schedule),
        *_code(origin.code),
        *(field for job in origin.jobs for field in _job(job, origin.job_count > 1)),
    )
    if more := origin.job_count - len(origin.jobs):
        say(f"  and {plural(more, 'more job')}; name one, or raise --limit")


def _print_fields(*pairs: Field) -> None:
    for line in fields(pairs):
        click.echo(f"  {line}")


def _code(code: Code) -> Iterator[Field]:
    in_folder = f"not shipped; it ran in {code.folder}" if code.folder else "not shipped"
    yield "code", f"sha256:{code.hash}" if code.hash else in_folder
    changes = {True: "dirty", False: "clean", None: "unknown whether dirty"}[code.git_dirty]
    when = "" if code.hash else " at submission"
    yield "git commit", f"{code.git_commit} ({changes}{when})" if code.git_commit else UNKNOWN


def _job(job: JobProvenance, is_one_of_several: bool) -> Iterator[Field]:
    if is_one_of_several:
        yield "job", Styled(job.id, "bold")
    yield from (("command", _command(each)) for each in job.commands)
    yield "parameters", words.pairs(job.params)
    yield "env", " ".join(name if value is None else f"{name}={value}" for name, value in job.env.items())
    yield from (("image", job.image), ("container", job.container), ("environment", job.environment))
    yield "setup", job.setup and _command(job.setup)
    yield "inputs", ", ".join(job.inputs)
    if not job.attempts:
        yield "attempts", "none"
    for attempt in job.attempts:
        yield f"attempt {attempt.number}", _attempt(attempt)
        for rank in attempt.ranks:
            yield from _rank(job, rank, attempt.rank_count)
        if more := attempt.rank_count - len(attempt.ranks):
            yield "", f"and {plural(more, 'more rank')}"


def _command(command: str | list[str]) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def _attempt(attempt: AttemptProvenance) -> str:
    if attempt.ended_at is None:
        return f"since {words.local(attempt.placed_at)}"
    ending = f"exit code {attempt.exit_code}" if attempt.reason == "exit" else attempt.reason
    return f"{words.local(attempt.placed_at)} to {words.local(attempt.ended_at)}, {ending}"


def _rank(job: JobProvenance, rank: RankProvenance, rank_count: int) -> Iterator[Field]:
    yield "  node" if rank_count == 1 else f"  rank {rank.rank}", rank.node
    for gpu in rank.gpus:
        yield (
            f"  GPU {gpu.index}",
            f"{gpu.model or UNKNOWN} ({gpu.uuid or UNKNOWN}), driver {gpu.driver or UNKNOWN}",
        )
    if job.image or job.container:
        yield "  image digest", rank.image_digest or rank.image_id or UNKNOWN
    if job.environment:
        yield "  environment hash", rank.environment_hash or UNKNOWN


@click.command()
@click.argument("a")
@click.argument("b")
@json_option
def diff(a: str, b: str, as_json: bool) -> None:
    """Show what differs between two experiments or jobs: settings, hardware, results and lines of shipped code.

    Only the owner of both, or an admin, sees `env` values and lines. The exit status is 0 whether or not they differ.

    \b
    Example:
      rota diff 41 42
      rota diff 42/train.0 42/train.3
    """
    found = Client().diff(a, b)
    if as_json:
        print_json(found)
        return
    if found.changes:
        rows = [(each.path, _side(each.a), _side(each.b)) for each in found.changes]
        print_table(("SETTING", found.a, found.b), rows)
    for file in found.files:
        say()
        _print_file(file)
    if not (found.changes or found.files):
        say(f"No difference was found between {found.a} and {found.b}.")
    for text in found.notes:
        note(text)


def _side(value: str | None) -> Styled:
    return Styled("-", "dim") if value is None else Styled(value or '""', None)


def _print_file(file: FileChange) -> None:
    click.echo(paint("--- " + ("/dev/null" if file.change == "added" else f"a/{file.path}"), "bold"))
    click.echo(paint("+++ " + ("/dev/null" if file.change == "removed" else f"b/{file.path}"), "bold"))
    for line in file.patch.split("\n")[:-1]:
        click.echo("\t".join(paint(part, _LINE_COLOURS.get(line[:1])) for part in line.split("\t")))
    if file.note:
        click.echo(paint(f"({file.note})", "dim"))
