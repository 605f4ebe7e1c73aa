"""`rota status`: show the cluster's addresses, leader and problems."""

import sys
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from importlib.util import find_spec

import click

from rota.api.health import ROLE_DOWN
from rota.cli.admin.access import authority_fingerprint
from rota.cli.display.output import Styled, fields, json_option, print_json
from rota.cli.display.waiting import ANSWER_SECONDS
from rota.cli.errors import FAILED
from rota.local.home import Home, RunRecord
from rota.schemas.views import ClusterProblem, Status
from rota.sdk.client import Client
from rota.sdk.errors import Unreachable
from rota.sdk.login import Login
from rota.sdk.transport import Transport

PROCESSES = ("kafka", "processor", "gateway", "agent")


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the cluster's addresses, its leader, its problems and, under `rota up`, its processes.

    The exit status is 1 if there is a problem, and 3 if the cluster cannot be reached at all.

    \b
    Example:
      rota status --json
    """
    if print_status(Client(), as_json):
        sys.exit(FAILED)


def print_status(client: Client, as_json: bool) -> list[ClusterProblem]:
    """Query every gateway, print the status, and return the problems that were printed."""
    login, urls = client.http.login, client.http.urls
    with ThreadPoolExecutor(len(urls)) as pool:
        answers = dict(
            zip(urls, pool.map(_query_status, (login._replace(url=url) for url in urls)), strict=True)
        )
    statuses = {url: each for url, each in answers.items() if isinstance(each, Status)}
    failures = [each for each in answers.values() if isinstance(each, Unreachable)]
    url = next(iter(statuses), urls[0])
    found, run = statuses.get(url), _local_run(url)
    pids = _pids(run) if run else {}
    if not (found or pids or any(each.status == HTTPStatus.SERVICE_UNAVAILABLE for each in failures)):
        raise failures[0]
    problems = [problem for each in statuses.values() for problem in each.problems]
    if run and not found:
        problems += _local_problems(run, failures[0])
    else:
        problems += [ClusterProblem(ROLE_DOWN, str(each)) for each in failures]
    problems = list({problem.message: problem for problem in problems}.values())
    document = {
        "url": url,
        "dashboard_url": f"{url}/#token={login.token}",
        "metrics_url": found and found.metrics_url,
        "position": found and found.position,
        "leader": found and found.leader,
        "processes": {name: pids.get(name) for name in PROCESSES},
        "version": found and found.version,
        "user": found and found.user,
        "fingerprint": authority_fingerprint(login),
    }
    if as_json:
        print_json({**document, "problems": problems})
        return problems
    shown = {**document, "processes": ", ".join(f"{name} {pid}" for name, pid in pids.items())}
    rows: list[tuple[str, object]] = [(key.removesuffix("_url"), value) for key, value in shown.items()]
    rows += [("" if at else "problems", Styled(each.message, "red")) for at, each in enumerate(problems)]
    click.echo("\n".join(fields(rows)))
    return problems


def _query_status(login: Login) -> Status | Unreachable:
    http = Transport(login, patience_seconds=0)
    http.answer_seconds = ANSWER_SECONDS
    try:
        return http.call("GET", "/v1/status", Status)
    except Unreachable as error:
        return error


def _local_run(url: str) -> RunRecord | None:
    """The record of this home's `rota up`, if `url` is its gateway."""
    run = Home().last_run()
    return run if run and run.url == url and find_spec("psutil") else None


def _pids(run: RunRecord) -> dict[str, int]:
    from rota.local.running import processes

    return {name: process.pid for name, process in processes(run).items()}


def _local_problems(run: RunRecord, failure: Unreachable) -> list[ClusterProblem]:
    """The problems of a cluster that runs on this machine and whose gateway returned no status."""
    from rota.api.health.roles import role_problems

    home = Home()
    silent = (
        f"The gateway at {run.url} does not answer; if it is not just starting, see {home.log('gateway')}."
    )
    return [
        ClusterProblem(ROLE_DOWN, str(failure) if failure.status else silent),
        *role_problems(home.folder, run.id),
    ]
