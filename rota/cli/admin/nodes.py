"""`rota nodes`, `drain` and `undrain`."""

import sys
from collections import Counter
from datetime import datetime

import click

from rota.cli.admin import evacuation
from rota.cli.display import words
from rota.cli.display.output import Styled, json_option, print_json, print_table, say, shorten, table
from rota.cli.display.screen import present
from rota.cli.errors import Failure
from rota.cli.options import at_option, complete_node, watch_option
from rota.cli.work.controls import report
from rota.schemas.base.units import format_time, quote
from rota.schemas.views import Node
from rota.sdk.client import Client

MIN_SHOWN_BACKLOG_BYTES = 1024**2


@click.group(invoke_without_command=True)
@at_option
@watch_option
@json_option
@click.pass_context
def nodes(context: click.Context, at: str | None, watch: bool, as_json: bool) -> None:
    """List the nodes, with their free resources and running jobs.

    \b
    Example:
      rota nodes --watch
    """
    if context.invoked_subcommand is None:
        client = Client()
        present(lambda: client.nodes(at=at), _lines, as_json, watch)


@nodes.command()
@click.argument("node", shell_complete=complete_node)
@click.option("--yes", "-y", is_flag=True, help="Do not ask, even if outputs would be lost.")
@click.option(
    "--revoke", is_flag=True, help="Shut it out at once, even if it is busy. Its credential stops working."
)
@json_option
def remove(node: str, yes: bool, revoke: bool, as_json: bool) -> None:
    """Remove a node that has left the cluster permanently. For admins.

    On a terminal, it asks first if the node holds the only copy of some job's outputs. With --revoke,
    which is for a machine that is lost or not trusted, it does not ask.

    \b
    Example:
      rota nodes remove gpu7
      rota nodes remove laptop --revoke
    """
    client = Client()
    if not (yes or revoke) and sys.stdin.isatty():
        evacuation.confirm_loss(client, node)
    report(client.remove_node(node, revoke=revoke), as_json)


@nodes.command()
@json_option
def credentials(as_json: bool) -> None:
    """Show which nodes have a credential of their own, which share one, and which are revoked. For admins.

    \b
    Example:
      rota nodes credentials
    """
    found = Client().node_credentials()
    if as_json:
        print_json(found)
        return
    rows = [
        (
            each.node,
            "own",
            each.issued_at,
            each.join_token or "",
            "" if each.in_cluster else "not in the cluster",
        )
        for each in found.nodes
    ]
    rows += [(name, "shared", "", "", "") for name in found.shared_nodes]
    rows += [(name, "revoked", at, "", "") for name, at in found.revoked.items()]
    print_table(("NODE", "CREDENTIAL", "SINCE", "JOIN TOKEN", "NOTE"), sorted(rows))
    fix = "" if found.shared == "retired" else "; `rota nodes retire-shared` ends it"
    say(f"The shared credential is {found.shared}{fix}.")


@nodes.command("retire-shared")
@json_option
def retire_shared(as_json: bool) -> None:
    """Retire the credential that nodes once shared, so that each must have its own. For admins.

    It refuses, and names them, while some nodes still use it. Agents that are too old to have a credential
    of their own cannot join afterwards.

    \b
    Example:
      rota nodes retire-shared
    """
    report(Client().retire_shared_credential(), as_json)


def _parse_labels(
    _context: click.Context, _option: click.Parameter, typed: tuple[str, ...]
) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text in typed:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{quote(text)} is not a label; write it like rack=a.")
        if labels.setdefault(key, value) != value:
            raise click.BadParameter(
                f"no node has two values of {quote(key)}; run the command once for each."
            )
    return labels


_label_option = click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_labels,
    help="Instead of one node, all that have this label. If repeated, those that have every one.",
)


@click.command()
@click.argument("node", required=False, shell_complete=complete_node)
@_label_option
@click.option("--reason", default="", metavar="TEXT", help="Shown beside the node.")
@click.option(
    "--at",
    metavar="TIME",
    help="Start a maintenance window then: 22:00, +2h or 2030-01-31T22:00. Until then the node takes only jobs "
    "whose time limit ends before it, and so none that has no limit.",
)
@click.option(
    "--for", "duration", metavar="DURATION", help="Return to work by itself after this long, such as 4h."
)
@click.option("--evict", is_flag=True, help="Requeue the jobs that still run at the start, using no retry.")
@click.option(
    "--keep", type=click.IntRange(0), metavar="N", help="Instead, drain all but N nodes, idle ones first."
)
@click.option(
    "--evacuate",
    is_flag=True,
    help="Also preempt its preemptible jobs, and wait until the files that only it holds are in the blob store.",
)
@json_option
def drain(
    node: str | None,
    labels: dict[str, str],
    reason: str,
    at: str | None,
    duration: str | None,
    evict: bool,
    keep: int | None,
    evacuate: bool,
    as_json: bool,
) -> None:
    """Stop placing jobs on a node, now or for a maintenance window. It is `drained` once it is empty. For admins.

    \b
    Example:
      rota drain gpu7 --reason "new driver"
      rota drain gpu7 --at 22:00 --for 4h --evict
      rota drain --label rack=a --at +2d --for 8h
      rota drain gpu7 --evacuate
      rota drain --keep 4
    """
    is_window = at is not None or duration is not None or evict
    if [node is not None, bool(labels), keep is not None].count(True) != 1 or (
        keep is not None and (reason or evacuate or is_window)
    ):
        raise Failure(
            "Give either a node, as in `rota drain gpu7`, or `--label KEY=VALUE`, or `--keep N` alone."
        )
    if keep is not None:
        report(Client().keep_nodes(keep), as_json)
    elif not evacuate:
        report(Client().drain(node, reason, labels=labels, at=at, duration=duration, evict=evict), as_json)
    elif node is None or is_window:
        raise Failure("--evacuate is for one node, now; leave out --label, --at, --for and --evict.")
    else:
        evacuation.evacuate(Client(), node, reason, as_json)


@click.command()
@click.argument("node", required=False, shell_complete=complete_node)
@_label_option
@click.option("--keep-later", is_flag=True, help="Keep the maintenance windows that have not started.")
@json_option
def undrain(node: str | None, labels: dict[str, str], keep_later: bool, as_json: bool) -> None:
    """Let a drained node accept jobs again, and cancel its maintenance windows. For admins.

    \b
    Example:
      rota undrain gpu7
      rota undrain --label rack=a
    """
    if (node is None) == (not labels):
        raise Failure("Give either a node, as in `rota undrain gpu7`, or `--label KEY=VALUE`.")
    report(Client().undrain(node, labels=labels, keep_later=keep_later), as_json)


def _lines(found: list[Node]) -> list[str]:
    if not found:
        return ["There are no nodes; `rota agent` makes a machine one."]
    header = ("NAME", "STATE", ">FREE CPUS", ">FREE MEMORY", ">FREE GPUS", "MODEL", ">CPU LOAD", ">GPU LOAD")
    return table((*header, "JOBS", "LABELS", "NOTE"), map(_row, found))


def _row(node: Node) -> list[object]:
    loads = [
        gpu.reading.utilization for gpu in node.gpus if gpu.reading and gpu.reading.utilization is not None
    ]
    cores = node.reading.cpu_cores if node.reading and not node.stale else None
    models = Counter(gpu.model for gpu in node.gpus)
    return [
        node.name,
        words.state(node.state),
        f"{node.free.cpus:g}/{node.cpus:g}",
        f"{words.size(node.free.memory)}/{words.size(node.memory)}",
        f"{node.free.gpus:g}/{len(node.gpus)}" if node.gpus else "",
        ", ".join(model if len(models) == 1 else f"{count} {model}" for model, count in models.items()),
        "" if cores is None else f"{cores:.1f}",
        words.percent(sum(loads) / len(loads)) if loads and not node.stale else "",
        words.some(holder.job for holder in node.jobs),
        shorten(words.pairs(node.labels), 40),
        Styled(shorten(_note(node), 100), "yellow"),
    ]


def _note(node: Node) -> str:
    notes = [node.drain_reason or "", evacuation.progress(node), _maintenance(node)]
    if node.short_of_disk:
        notes.append(f"short of disk: {node.short_of_disk}")
    if node.shared_credential:
        notes.append("uses the shared credential")
    if node.ends_at and not node.drain_reason:
        notes.append(f"leaves at {format_time(datetime.fromisoformat(node.ends_at).timestamp())}")
    notes += [f"GPU {gpu.index} is unhealthy{_aside(gpu.fault)}" for gpu in node.gpus if not gpu.healthy]
    notes += [
        f"GPU {gpu.index} is in use outside Rota{_aside(gpu.taken_by)}" for gpu in node.gpus if gpu.taken
    ]
    notes += [
        f"{node.free.resources.get(name, 0)}/{count} {name} free" for name, count in node.resources.items()
    ]
    if (node.backlog_bytes or 0) >= MIN_SHOWN_BACKLOG_BYTES:
        notes.append(f"{words.size(node.backlog_bytes)} not yet sent")
    return "; ".join(filter(None, notes))


def _aside(text: str | None) -> str:
    return f": {text}" if text else ""


def _maintenance(node: Node) -> str:
    """The node's first maintenance window, and how many follow."""
    if not node.maintenance:
        return ""
    first, *later = node.maintenance
    if first.started:
        text = f"until {words.local(first.ends_at) or 'undrained'}"
    else:
        length = first.ends_at and words.duration(words.unix(first.ends_at) - words.unix(first.starts_at))
        text = f"maintenance at {words.local(first.starts_at)}" + (f" for {length}" if length else "")
        text += ", evicting" * first.evict + f" ({first.reason})" * bool(first.reason)
    return f"{text}, and {len(later)} more" if later else text
