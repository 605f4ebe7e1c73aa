"""`rota run`: run one command on the cluster, and stream its output."""

import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from rota.cli import errors
from rota.cli.display import words
from rota.cli.display.output import json_option, note, print_json, safe, shorten
from rota.cli.options import command_of, pair
from rota.cli.work import attach
from rota.cli.work.each_line import LineCommand
from rota.cli.work.logs import write_output
from rota.cli.work.submit import announce, dry_run_option, print_plan, warn
from rota.cli.work.wait import note_detached
from rota.schemas import views
from rota.sdk.client import Client
from rota.sdk.errors import RotaError, Unreachable
from rota.specfile import Invalid
from rota.specfile.files import Draft, load_mapping
from rota.specfile.keys import EXPERIMENT_KEYS, JOB_KEYS, Key
from rota.specfile.overrides import typed_value

EXPLAIN_AFTER_SECONDS = 1.5

_KEYS = [key for key in (*JOB_KEYS.values(), *EXPERIMENT_KEYS.values()) if key.flag != "none"]


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _key_options(command: Callable[..., None]) -> Callable[..., None]:
    for key in reversed(_KEYS):
        repeats = key.flag in ("list", "pairs")
        singular = [_flag(key.name[:-1])] if repeats and key.name.endswith("s") else []
        kind: dict[str, Any] = {"is_flag": True} if key.flag == "switch" else {"multiple": repeats}
        names = (*singular, _flag(key.name), *key.aliases, key.name)
        command = click.option(*names, metavar=key.metavar, help=key.meaning.replace("`", ""), **kind)(
            command
        )
    return command


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("--detach", "-d", is_flag=True, help="Print the experiment's id, and do not wait.")
@click.option(
    "--each-line",
    type=click.Path(allow_dash=True, readable=False),
    metavar="FILE",
    help="One job for each line, which replaces {} and is in $line. If neither is used, it is the last argument.",
)
@dry_run_option
@_key_options
@json_option
def run(
    command: tuple[str, ...], detach: bool, each_line: str | None, dry_run: bool, as_json: bool, **flags: Any
) -> None:
    """Run a command on the cluster, in the current folder, and stream its output.

    One quoted argument goes to a shell. The exit status is the command's own, or 125 for Rota's errors.
    Ctrl-C detaches, and the job keeps running. With -i or -t the command gets your input, and Ctrl-C too.

    \b
    Example:
      rota run --gpus 1 --time-limit 2h -- python train.py
      rota run -it --gpus 1 -- bash
      rota run --each-line inputs.txt --max-parallel 8 -- gzip -k
      rota run --each-line inputs.txt -- cp {} {}.bak
    """
    draft = _draft(list(command), each_line, flags)
    if dry_run:
        print_plan(draft, as_json)
        return
    client = Client()
    submission = client.submit_draft(draft)
    if detach:
        announce(submission, as_json)
        return
    warn(submission.warnings)
    if draft.spec.groups["main"].launch.is_interactive:
        sys.exit(attach.run_attached(client, f"{submission.id}/main", as_json))
    try:
        cluster_warned = len(submission.warnings) > len(draft.warnings)
        sys.exit(_stream_to_end(client, submission.id, draft, as_json, explain=not cluster_warned))
    except KeyboardInterrupt:
        note_detached(str(submission.id), f"rota logs {submission.id} -f")
        sys.exit(errors.INTERRUPTED)
    except (BrokenPipeError, Unreachable):  # tell the user that the job is still running
        note_detached(str(submission.id), f"rota logs {submission.id} -f")
        raise


def _draft(arguments: list[str], each_line: str | None, flags: dict[str, Any]) -> Draft:
    """Build the experiment from the command line. Errors and warnings name the flag instead of the file's
    key.
    """
    try:
        given = {
            key.name: _value(key, flags[key.name])
            for key in _KEYS
            if flags[key.name] not in (None, (), False)
        }
        job = {key: value for key, value in given.items() if key in JOB_KEYS}
        job["command"] = command_of(arguments)
        if job.get("tty") and (term := os.environ.get("TERM")):
            job["env"] = {"TERM": term} | job.get("env", {})
        warnings = []
        if each_line is not None:
            with_line = LineCommand(job["command"], job.get("shell"))
            job["command"], warnings = with_line.command, with_line.warnings
            job["grid"] = {"line": {"lines": each_line}} | job.get("grid", {})
        name = shorten(safe(" ".join(" ".join(arguments).split())), 60)
        top = {key: value for key, value in given.items() if key in EXPERIMENT_KEYS}
        draft = load_mapping({"name": name, **top, "jobs": {"main": job}}, Path.cwd())
        return draft._replace(warnings=[*warnings, *map(_naming_flag, draft.warnings)])
    except Invalid as error:
        path = error.path[2:] if error.path[:1] == ("jobs",) else error.path
        if path[:1] not in ((), ("command",), ("submission",)):
            from_lines = path[:2] == ("grid", "line") and each_line is not None
            error.source = "--each-line" if from_lines else _flag(str(path[0]))
            path = () if from_lines else tuple(key for key in path[1:] if isinstance(key, str))
        error.path = path
        error.cause = re.sub(
            r"`(\w+)`", lambda word: _flag(word[1]) if word[1] in flags else word[0], error.cause
        )
        raise


def _naming_flag(warning: str) -> str:
    """Name the flag in a warning: `jobs.main.env.PATH: ...` becomes `--env PATH: ...`."""
    warning = warning.replace("jobs.main.command:", "command:", 1)
    return re.sub(r"^jobs\.main\.(\w+)(\.?)", lambda key: _flag(key[1]) + " " * len(key[2]), warning)


def _value(key: Key, given: Any) -> Any:
    if key.flag == "list":
        return (
            list(given)
            if key.name == "mounts"
            else [item for text in given for item in re.split("[,|]", text)]
        )
    if key.name in ("prune", "notify"):
        return typed_value(given)
    if key.flag != "pairs":
        return given
    pairs = dict(pair(text, f"{_flag(key.name)} {key.metavar}") for text in given)
    return {name: _axis(text) for name, text in pairs.items()} if key.name in ("grid", "search") else pairs


def _axis(text: str) -> object:
    return text.split(",") if "," in text and not text.startswith(("[", "{")) else typed_value(text)


def _stream_to_end(client: Client, experiment: int, draft: Draft, as_json: bool, explain: bool) -> int:
    """Stream the output until the end, and return the exit status. With JSON, the output goes to stderr."""
    group, ref = draft.spec.groups["main"], f"{experiment}/main"
    timer = threading.Timer(EXPLAIN_AFTER_SECONDS, _explain_silence, (client, ref, explain))
    timer.daemon = True
    timer.start()
    labelled = bool(group.grid) or (group.shape.max_ranks or group.shape.ranks) > 1
    write_output(client.follow_logs(ref), (sys.stderr if as_json else sys.stdout).buffer, labelled)
    timer.cancel()
    client.wait(ref)
    found = client.show(ref, limit=None if as_json else 1)
    if as_json:
        print_json(found)
    if found.state == "succeeded":
        if (
            isinstance(found, views.Experiment)
            and (objective := found.groups[0].objective)
            and objective.best
        ):
            note(f"The best is {experiment}/{words.best(objective)}.")
        return 0
    if isinstance(found, views.Experiment):
        note(f"rota: {words.counts(found.counts)}; `rota show {experiment}` says why.")
        return errors.FAILED
    # The job's log does not show the warning that its container lacks the submitter's folder.
    if group.launch.image and found.attempts:
        warn(found.attempts[-1].warnings)
    return attach.exit_status(found)


def _explain_silence(client: Client, ref: str, explain: bool) -> None:
    """Print why the job is queued, or which ports it serves, so that a silent job does not look like a hang."""
    with suppress(RotaError):
        found = client.show(ref, limit=1)
        if found.state in ("queued", "paused") and explain:
            note(f"{ref} is {found.state}. {client.why(ref).summary}")
        for name, address in found.ports.items() if isinstance(found, views.Job) else ():
            note(f"{ref} has the port {name} at {address}; `rota forward {ref} {name}` brings it here.")
