"""`rota schedule`: add, list, show, pause, unpause, run and remove recurring experiments."""

from datetime import datetime
from typing import get_args
from zoneinfo import ZoneInfo

import click

from rota.cli.display import words
from rota.cli.display.output import Styled, fields, json_option, paint, print_json, print_table, say, table
from rota.cli.options import at_option
from rota.cli.work.controls import report, wait_option
from rota.cli.work.submit import conclude, warn
from rota.schemas.http.schedules import Schedule, ScheduledRun
from rota.schemas.spec.schedule import Missed, Overlap
from rota.sdk.client import Client
from rota.sdk.submission import Submission

name_argument = click.argument("name")


@click.group()
def schedule() -> None:
    """Submit an experiment file at set times. NAME is a schedule of yours, or USER/NAME.

    \b
    Example:
      rota schedule add nightly "0 2 * * *" train.yaml
      rota schedule ls
    """


@schedule.command()
@name_argument
@click.argument("when")
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@click.option("--timezone", metavar="ZONE", help="Such as Europe/Berlin. Default: this machine's.")
@click.option(
    "--overlap",
    type=click.Choice(get_args(Overlap)),
    default="skip",
    show_default=True,
    help="If the last run has not ended: skip this one, queue it behind, or cancel the last.",
)
@click.option(
    "--missed",
    type=click.Choice(get_args(Missed)),
    default="once",
    show_default=True,
    help="After the cluster was down: run once for all the times that were missed, or skip them.",
)
@click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a key, as for `rota submit`."
)
@click.option(
    "--replace", is_flag=True, help="Take the place of your schedule of this name, as for new code."
)
@json_option
def add(
    name: str,
    when: str,
    file: str,
    timezone: str | None,
    overlap: Overlap,
    missed: Missed,
    overrides: tuple[str, ...],
    replace: bool,
    as_json: bool,
) -> None:
    """Capture a file and its code, and submit it at each due time.

    WHEN is one quoted argument: a cron expression, @hourly, @daily, @weekly, @monthly, @yearly, or "@every 10m".

    \b
    Example:
      rota schedule add nightly "0 2 * * *" train.yaml --timezone Europe/Berlin
      rota schedule add probe "@every 10m" probe.yaml --overlap replace
    """
    added = Client().add_schedule(
        name,
        when,
        file,
        timezone=timezone,
        overlap=overlap,
        missed=missed,
        replace=replace,
        overrides=overrides,
    )
    warn(added.warnings)
    if as_json:
        print_json(added)
        return
    say(f"The schedule {added.name} is next due at these times, in {added.timezone}:")
    for time in added.next:
        say(f"  {_in_zone(time, added)}")


@schedule.command()
@click.option("--user", metavar="NAME", help="Only of this user.")
@at_option
@json_option
def ls(user: str | None, at: str | None, as_json: bool) -> None:
    """List the schedules, with the next due time and the last run of each.

    \b
    Example:
      rota schedule ls
    """
    found = Client().schedules(user=user, at=at)
    if as_json:
        print_json(found)
    elif found:
        print_table(("NAME", "USER", "PROJECT", "WHEN", "TIME ZONE", "NEXT", "LAST RUN"), map(_row, found))
    else:
        say('No schedules. Try: rota schedule add nightly "0 2 * * *" FILE')


@schedule.command()
@name_argument
@at_option
@json_option
def show(name: str, at: str | None, as_json: bool) -> None:
    """Show a schedule's next due times, and what became of its latest ones.

    \b
    Example:
      rota schedule show nightly
    """
    found = Client().schedule(name, at=at)
    if as_json:
        print_json(found)
        return
    lines = fields(
        [
            ("owner", f"{found.user}, in project {found.project}"),
            ("submits", f"{found.experiment_name}, as captured {words.local(found.added_at)}"),
            ("when", f"{found.when}, in {found.timezone}"),
            ("overlap", found.overlap),
            ("missed", found.missed),
            ("paused", Styled(found.paused or "", "yellow")),
            ("next", ", ".join(_in_zone(time, found) for time in found.next)),
            ("waiting", words.some(_in_zone(time, found) for time in found.pending)),
        ]
    )
    rows = [
        (_in_zone(run.due_at, found), _outcome(run), (run.actor and f"Run by {run.actor}.") or run.message)
        for run in found.runs
    ]
    runs = ["", *table(("DUE", "RUN", "NOTE"), rows)] if rows else []
    click.echo("\n".join([paint(f"Schedule {found.name}", "bold"), *lines, *runs]))


@schedule.command()
@name_argument
@json_option
def pause(name: str, as_json: bool) -> None:
    """Stop a schedule from becoming due. Its runs go on.

    \b
    Example:
      rota schedule pause nightly
    """
    report(Client().pause_schedule(name), as_json)


@schedule.command()
@name_argument
@json_option
def unpause(name: str, as_json: bool) -> None:
    """Resume a schedule. The times that passed while it was paused have no run.

    \b
    Example:
      rota schedule unpause nightly
    """
    report(Client().unpause_schedule(name), as_json)


@schedule.command()
@name_argument
@wait_option
@json_option
def run(name: str, wait: bool, as_json: bool) -> None:
    """Submit a schedule's experiment now, besides its due times.

    \b
    Example:
      rota schedule run nightly --wait
    """
    client = Client()
    conclude(client, Submission(client, client.run_schedule(name), []), wait, None, as_json)


@schedule.command()
@name_argument
@json_option
def rm(name: str, as_json: bool) -> None:
    """Delete a schedule. Its runs go on, and their history stays.

    \b
    Example:
      rota schedule rm nightly
    """
    report(Client().remove_schedule(name), as_json)


def _row(each: Schedule) -> list[object]:
    upcoming = _in_zone(each.next[0], each) if each.next else Styled("paused", "yellow")
    last = _outcome(each.runs[0]) if each.runs else ""
    return [each.name, each.user, each.project, each.when, each.timezone, upcoming, last]


def _outcome(run: ScheduledRun) -> Styled:
    if run.state is None:
        return Styled(f"skipped ({run.skipped})", "yellow")
    return Styled(f"{run.experiment} {run.state}", words.state(run.state).colour)


def _in_zone(time: str, schedule: Schedule) -> str:
    """A time on the schedule's clock, or on this machine's if it lacks that time zone. The abbreviation says which."""
    try:
        zone = ZoneInfo(schedule.timezone)
    except KeyError:
        zone = None
    return datetime.fromisoformat(time).astimezone(zone).strftime("%a %Y-%m-%d %H:%M:%S %Z")
