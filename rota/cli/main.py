"""The entry point. A command's module is imported only when that command runs, to keep start-up short."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import NoReturn

import click

from rota.cli import errors

# For each section of `rota --help`, its commands: each with its module in this package and its summary.
SECTIONS = {
    "Run jobs": {
        "run": ("work.run", "Run one command on the cluster and stream its output."),
        "submit": ("work.submit", "Submit an experiment file."),
        "schedule": ("work.schedules", "Submit an experiment file at set times."),
        "notify": ("work.notify", "List, test or choose the channels that tell you of your work."),
        "wait": ("work.wait", "Follow progress until the work ends."),
        "logs": ("work.logs", "Print a job's output."),
        "results": ("work.results", "Compare a grid's parameters and metrics."),
        "get": ("work.files", "Fetch a job's outputs."),
        "ls-files": ("work.files", "List a job's outputs."),
        "sync": ("work.files", "Publish or remove a project's synced folders."),
        "convert": ("work.convert", "Rewrite another system's file as an experiment file."),
        "slurm": ("work.slurm", "Install sbatch, squeue and Slurm's other commands."),
    },
    "Get inside a running job": {
        "exec": ("work.interactive", "Run a command, or a shell, inside a job."),
        "attach": ("work.attach", "Return to the terminal of `rota run -it`."),
        "forward": ("work.interactive", "Serve a job's port on this machine."),
        "stack": ("work.interactive", "Print the Python stacks of a job's processes."),
        "signal": ("work.interactive", "Send a signal to a job."),
    },
    "Inspect": {
        "ls": ("reports.ls", "List experiments."),
        "show": ("reports.show", "Show an experiment or a job."),
        "why": ("reports.why", "Say why a job is waiting."),
        "nodes": ("admin.nodes", "List the nodes, or remove one."),
        "resources": ("reports.resources", "Print the resource use of a job or a node."),
        "usage": ("reports.usage", "Compare hours allocated with hours used."),
        "du": ("admin.storage", "Show what takes disk space."),
        "events": ("reports.events", "Print who did what, where and when."),
        "audit": ("reports.events", "Replay the journal and check every invariant."),
        "provenance": ("reports.provenance", "Show what a result was made from, by whom and where."),
        "diff": ("reports.provenance", "Show what differs between two experiments or jobs."),
        "export": ("reports.export", "Write the history as Parquet or CSV tables."),
        "simulate": ("reports.simulate", "Try other hardware or policy on a past workload."),
    },
    "Control jobs": {
        "cancel": ("work.controls", "Cancel waiting and running jobs."),
        "pause": ("work.controls", "Suspend running jobs, which keep their resources."),
        "unpause": ("work.controls", "Resume paused jobs."),
        "requeue": ("work.controls", "Stop running jobs, and queue them again."),
        "retry": ("work.controls", "Requeue the jobs that did not succeed."),
        "rerun": ("work.controls", "Run an experiment again, as a new one."),
        "set": ("work.controls", "Change the priority, time limit or trials of jobs."),
        "keep": ("admin.storage", "Pin outputs, so that they do not expire."),
        "rm": ("work.controls", "Delete a finished experiment's files from the nodes."),
    },
    "Administer a cluster": {
        "demo": ("admin.cluster", "Start a cluster and run an example."),
        "up": ("admin.cluster", "Start a whole cluster on this machine."),
        "down": ("admin.cluster", "Stop the cluster on this machine."),
        "status": ("admin.status", "Show the cluster's addresses, leader, processes and problems."),
        "doctor": ("admin.doctor", "Check the whole cluster, and say how to fix what is wrong."),
        "login": ("admin.access", "Log in to a remote cluster."),
        "join-token": ("admin.access", "Make a token with which a node joins."),
        "agent": ("admin.roles", "Make this machine a node."),
        "processor": ("admin.roles", "Run the scheduler and telemetry alone."),
        "gateway": ("admin.roles", "Run the HTTP gateway alone."),
        "provision": ("admin.roles", "Write the files of a highly available cluster."),
        "broker": ("admin.roles", "Run a Kafka broker of such a cluster."),
        "drain": ("admin.nodes", "Stop placing jobs on a node."),
        "undrain": ("admin.nodes", "Let a drained node accept jobs again."),
        "policy": ("admin.policy", "Show or set weights, quotas and limits."),
        "token": ("admin.tokens", "Create, list or revoke users' tokens."),
        "user": ("admin.users", "List users, or remove one."),
        "gc": ("admin.storage", "Delete stored files that nothing needs."),
        "topics": ("admin.topics", "List Kafka's topics, or print one's records."),
        "kafka-config": ("admin.access", "Print a configuration file for kcat."),
        "backup": ("admin.backup", "Save the journal and its blobs in one file."),
        "restore": ("admin.backup", "Restore a backup."),
        "completion": ("completion", "Print the script that completes commands in a shell."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}

_CLIENT_SECTIONS = ("Run jobs", "Get inside a running job", "Inspect", "Control jobs")
_WAIT_FOR_THE_CLUSTER = {
    *(name for section in _CLIENT_SECTIONS for name in SECTIONS[section]),
    *("drain", "undrain", "policy", "token", "user", "gc", "join-token"),
} - {"convert", "slurm"}
"""The commands that tell the user when a problem of the cluster delays them."""

_SUGGESTIONS = {
    "list": "ls",
    "ps": "ls",
    "queue": "ls",
    "stop": "cancel",
    "kill": "cancel",
    "resume": "unpause",
    "shell": "exec",
    "ssh": "exec",
    "port-forward": "forward",
}


class Commands(click.Group):
    """The `rota` command group. It imports commands on demand, and lists them by section in the help."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"rota.cli.{COMMANDS[cmd_name][0]}")
        attribute = cmd_name.replace("-", "_")
        command: click.Command = getattr(module, f"{attribute}_", None) or getattr(module, attribute)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            near = (
                [_SUGGESTIONS[args[0]]]
                if args[0] in _SUGGESTIONS
                else get_close_matches(args[0], COMMANDS, 1)
            )
            fix = f"did you mean `rota {near[0]}`?" if near else "`rota --help` lists them."
            raise errors.Failure(f"There is no command {args[0]!r}; {fix}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(12), line) for name, (_, line) in section.items()])

    def shell_complete(
        self, ctx: click.Context, incomplete: str
    ) -> "list[click.shell_completion.CompletionItem]":
        from click.shell_completion import CompletionItem

        names = [name for name in COMMANDS if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [CompletionItem(name, help=COMMANDS[name][1]) for name in names] + options

    def invoke(self, ctx: click.Context) -> object:
        # Handled here because click would print "Aborted!" on Ctrl-C, and exit with 1 on a broken pipe.
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            raise click.exceptions.Exit(errors.INTERRUPTED) from None
        except BrokenPipeError:
            _exit_on_broken_pipe()


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="rota", message="rota %(version)s")
def rota() -> None:
    """Run and watch jobs on your own CPU and GPU machines.

    \b
    Example:
      rota up --detach
      rota run --gpus 1 -- python train.py
    """


def main() -> NoReturn:
    command = sys.argv[1] if len(sys.argv) > 1 else None
    try:
        with _explaining_waits(command):
            status = rota.main(prog_name="rota", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        status = 0
    except click.Abort:
        status = errors.INTERRUPTED
    except BrokenPipeError:
        _exit_on_broken_pipe()
    except Exception as error:
        failure = errors.explain(error, command)
        if failure is None:
            raise
        from rota.cli.display.output import note

        note(f"rota: {failure}")
        status = errors.RUN_ERROR if command in ("run", "exec", "attach") else failure.status
    sys.exit(status if isinstance(status, int) else 0)


def _explaining_waits(command: str | None) -> AbstractContextManager[None]:
    if command not in _WAIT_FOR_THE_CLUSTER:
        return nullcontext()
    from rota.cli.display.waiting import explaining_waits

    return explaining_waits()


def _exit_on_broken_pipe() -> NoReturn:
    """Exit silently after stdout's reader, such as `head`, has closed the pipe.

    Stdout is redirected first, or Python's final flush would print another error.
    """
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(errors.BROKEN_PIPE)
