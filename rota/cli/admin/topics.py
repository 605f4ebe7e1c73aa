"""`rota topics`, and `rota topics tail`."""

from typing import Any

import click

from rota.cli.display import words
from rota.cli.display.output import Styled, json_option, paint, print_json, print_table, safe, say
from rota.cli.options import since_option
from rota.schemas.base import codec
from rota.schemas.base.units import format_duration, format_size, plural
from rota.schemas.http.topics import DEFAULT_LAST, MAX_LAST, Reader, Topic, TopicRecord
from rota.sdk.client import Client


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def topics(context: click.Context, as_json: bool) -> None:
    """List Kafka's topics, and how far behind each of Rota's readers is. For admins.

    \b
    Example:
      rota topics
      rota topics tail journal -f
    """
    if context.invoked_subcommand:
        return
    found = Client().topics()
    if as_json:
        print_json(found)
        return
    header = (
        "TOPIC",
        ">SIZE",
        ">RECORDS",
        ">PER SECOND",
        "KEPT",
        ">PARTITIONS",
        "REPLICAS",
        "READERS BEHIND BY",
    )
    print_table(header, map(_row, found))


def _row(topic: Topic) -> tuple[object, ...]:
    limits = [format_duration(topic.retention)] if topic.retention is not None else []
    limits += [format_size(topic.retention_size)] if topic.retention_size is not None else []
    is_short = topic.in_sync < topic.replicas
    return (
        topic.name,
        "unknown" if topic.size is None else format_size(topic.size),
        None if topic.records is None else f"{topic.records:,}",
        f"{topic.records_per_second:,.2f}",
        ", ".join(["compacted", *limits] if topic.compacted else limits) or "for ever",
        topic.partitions,
        Styled(f"{topic.replicas}, {topic.in_sync} in sync", "red") if is_short else topic.replicas,
        ", ".join(map(_behind, topic.readers)),
    )


def _behind(reader: Reader) -> str:
    amount = "unknown" if reader.behind is None else plural(reader.behind, reader.unit.removesuffix("s"))
    return f"{reader.name}: {amount}"


@topics.command()
@click.argument("name")
@click.option("--follow", "-f", is_flag=True, help="Keep printing new messages until Ctrl-C.")
@click.option("--key", metavar="KEY", help="Only with this key: a node, a job or an experiment.")
@click.option(
    "--last",
    "-n",
    type=click.IntRange(0, MAX_LAST),
    metavar="N",
    help=f"The last N. Default: {DEFAULT_LAST}.",
)
@since_option
@json_option
@click.pass_context
def tail(context: click.Context, /, name: str, as_json: bool, **query: Any) -> None:
    """Print a topic's last messages, joined from their parts and decrypted. Batches that do not count are marked.

    Nodes' keys and `env` values are always hidden.

    \b
    Example:
      rota topics tail journal -f
      rota topics tail orders --key gpu7 --since 10m
    """
    if query["last"] is not None and query["since"]:
        raise click.UsageError("--last and --since exclude each other", context)
    for record in Client().tail_topic(name, **query):
        if as_json or (context.parent and context.parent.params["as_json"]):
            print_json(record)
        else:
            _print_record(record)


def _print_record(record: TopicRecord) -> None:
    marks = [paint(f"{record.partition}:{record.offset}  {words.local(record.time)}", "dim")]
    if record.key is not None:
        marks.append(safe(f"key={record.key}"))
    if record.parts > 1:
        marks.append(f"{record.parts} parts")
    if record.encrypted and record.status != "unreadable":
        marks.append("decrypted")
    if record.signer is not None:
        signer = "the leader" if record.signer == "*" else record.signer
        marks.append(
            safe(f"signed by {signer}") if record.verified else paint(f"UNVERIFIED: names {signer}", "yellow")
        )
    if record.status != "ok":
        marks.append(paint(f"{record.status.upper()}: {record.note}", "red"))
    elif record.note:
        marks.append(safe(record.note))
    value = record.value
    facts = value.get("facts") if isinstance(value, dict) and value.get("type") == "batch.v1" else None
    if isinstance(facts, list):
        marks.append(safe(f"batch epoch={value.get('epoch')} sequence={value.get('sequence')}"))
    elif value is not None:
        marks.append(safe(codec.dump(value).decode()))
    click.echo("  ".join(marks))
    for fact in facts if isinstance(facts, list) else ():
        say(f"    {'' if record.status == 'ok' else f'({record.status}) '}{codec.dump(fact).decode()}")
