"""`sinfo`: list partitions and nodes. Nodes that agree in every field shown share a line."""

import os
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rota.schemas.views import Node
from rota.sdk.client import Client
from rota.slurm.errors import SlurmError
from rota.slurm.listing import nodes, tables
from rota.slurm.listing.tables import Field
from rota.slurm.syntax import hostlists
from rota.slurm.syntax.arguments import Options, Parser, items
from rota.slurm.syntax.values import MEGABYTE

PARSER = Parser(
    "sinfo [OPTIONS]",
    """a,all d,dead e,exact o,format= O,Format= h,noheader hide l,long local M,cluster,clusters= n,node,nodes= noconvert
    N,Node p,partition+ r,responding R,list-reasons s,summarize S,sort= t,state,states+ T,reservation v,verbose""",
)
_KNOWN_STATES = (
    "allocated completing down drained draining fail future idle maint mixed no_respond reserved unknown"
)


class Line(NamedTuple):
    """The nodes of one line."""

    partition: str
    nodes: list[Node]

    @property
    def first(self) -> Node:
        return self.nodes[0]

    @property
    def node_counts(self) -> tuple[int, int, int, int]:
        """How many nodes are allocated, idle and unusable, and their total."""
        states = [nodes.state(node) for node in self.nodes]
        busy, idle = (
            sum(state in ("allocated", "mixed", "draining") for state in states),
            states.count("idle"),
        )
        return busy, idle, len(states) - busy - idle, len(states)


def _slashed(numbers: Iterable[int]) -> str:
    return "/".join(map(str, numbers))


def _least(read: Callable[[Node], int]) -> Callable[[Line], object]:
    """The smallest value on a line, with a plus if some nodes have more."""
    return lambda line: f"{min(found)}+" if len(found := set(map(read, line.nodes))) > 1 else min(found)


def _short_state(line: Line) -> str:
    name, star, _ = nodes.state(line.first).partition("*")
    return nodes.SHORT_STATES.get(name, name) + star


def _features(line: Line) -> str:
    return ",".join(nodes.features(line.first)) or "(null)"


def _fixed(letter: str, names: str, header: str, value: object) -> Field[Line]:
    return Field(letter, names, header, lambda _: value)


# fmt: off
FIELDS: list[Field[Line]] = [
    Field("A", "nodeai", "NODES(A/I)", lambda line: _slashed(line.node_counts[:2])),
    Field("b", "features_act", "ACTIVE_FEATURES", _features),
    Field("c", "cpus", "CPUS", _least(lambda node: int(node.cpus))),
    Field("C", "cpusstate", "CPUS(A/I/O/T)",
          lambda line: _slashed(map(sum, zip(*map(nodes.cpu_counts, line.nodes), strict=True)))),
    Field("D", "nodes", "NODES", lambda line: len(line.nodes)),
    Field("e", "freemem", "FREE_MEM", lambda line: nodes.free_megabytes(line.first)),
    Field("E", "reason", "REASON", lambda line: line.first.drain_reason or "none"),
    Field("f", "features", "AVAIL_FEATURES", _features),
    Field("F", "nodeaiot", "NODES(A/I/O/T)", lambda line: _slashed(line.node_counts)),
    Field("G", "gres", "GRES", lambda line: nodes.gres(line.first)),
    Field("m", "memory", "MEMORY", _least(lambda node: node.memory // MEGABYTE)),
    Field("n", "nodehost", "HOSTNAMES", lambda line: line.first.name),
    Field("N", "nodelist", "NODELIST", lambda line: hostlists.compress(node.name for node in line.nodes)),
    Field("o", "nodeaddr", "NODE_ADDR", lambda line: line.first.address),
    Field("O", "cpusload", "CPU_LOAD", lambda line: nodes.load(line.first)),
    Field("P", "partition", "PARTITION",
          lambda line: line.partition + "*" * (line.partition == nodes.DEFAULT_PARTITION)),
    Field("R", "partitionname", "PARTITION", lambda line: line.partition),
    Field("t", "statecompact", "STATE", _short_state),
    Field("T", "statelong statecomplete", "STATE", lambda line: nodes.state(line.first)),
    Field("v", "version", "VERSION", lambda line: line.first.version),
    Field("X", "sockets", "SOCKETS", _least(lambda node: int(node.cpus))),
    Field("z", "socketcorethread", "S:C:T", lambda line: f"{min(int(node.cpus) for node in line.nodes)}:1:1"),
    Field("", "allocmem", "ALLOCMEM", lambda line: (line.first.memory - line.first.free.memory) // MEGABYTE),
    Field("", "gresused", "GRES_USED", lambda line: nodes.gres(line.first, used=True)),
    _fixed("a", "available", "AVAIL", "up"),
    _fixed("B", "maxcpuspernode", "MAX_CPUS_PER_NODE", "UNLIMITED"),
    _fixed("d", "disk", "TMP_DISK", 0),
    _fixed("g", "groups", "GROUPS", "all"),
    _fixed("h", "oversubscribe", "OVERSUBSCRIBE", "NO"),
    _fixed("H", "timestamp", "TIMESTAMP", "Unknown"),
    _fixed("l", "time", "TIMELIMIT", "infinite"),
    _fixed("L", "defaulttime", "DEFAULTTIME", "n/a"),
    _fixed("p", "prioritytier", "PRIO_TIER", 1),
    _fixed("r", "root", "ROOT", "no"),
    _fixed("s", "size", "JOB_SIZE", "1-infinite"),
    _fixed("u", "user", "USER", "Unknown"),
    _fixed("V", "cluster", "CLUSTER", nodes.CLUSTER),
    _fixed("w", "weight", "WEIGHT", 1),
    _fixed("Y", "cores", "CORES", 1),
    _fixed("Z", "threads", "THREADS", 1),
]
# fmt: on
_SUMMED = set("ACDFN")
_RANGED = set("cmXz")
"""The fields whose differing values share a line, unless --exact is given."""


def main(arguments: list[str]) -> int:
    flags = PARSER.parse_only_options(arguments)
    options = {
        name: value
        for name in ("format", "partition", "sort")
        if (value := os.environ.get(f"SINFO_{name.upper()}"))
    }
    if flags.keys() & {"Format", "long", "Node", "summarize", "list-reasons"}:
        options.pop("format", None)
    options |= flags
    if "reservation" in options:
        print("No reservations in the system")
        return 0
    members = nodes.by_partition(sorted(Client().nodes(), key=lambda node: hostlists.sort_key(node.name)))
    table = tables.Format(FIELDS, options, _default_format(options, members))
    merged = _SUMMED if "exact" in options else _SUMMED | _RANGED
    shown = [
        column.field
        for column in table.columns
        if not column.field.letter or column.field.letter not in merged
    ]
    lines: dict[object, Line] = {}
    wanted = _node_filter(options)
    for partition in items(options, "partition") or members:
        for node in filter(wanted, members.get(partition, ())):
            key = [field.read(Line(partition, [node])) for field in shown] + [node.name] * ("Node" in options)
            line = lines.setdefault(tuple(key), Line(partition, []))
            if all(each is not node for each in line.nodes):
                line.nodes.append(node)
    found = list(lines.values())
    keys = {field.letter: field.read for field in FIELDS} | {
        "N": lambda line: "{}{:09}".format(*hostlists.sort_key(line.first.name))
    }
    tables.sort(found, options.get("sort", "N" if "Node" in options else "P,-t"), keys)
    if "long" in options and "noheader" not in options:
        print(time.ctime())
    table.print(found, header="noheader" not in options)
    return 0


def _default_format(options: Options, members: dict[str, list[Node]]) -> str:
    partition = max(9, *map(len, members))
    name = max([8, *(len(node.name) for node in members[nodes.DEFAULT_PARTITION])])
    if "list-reasons" in options:
        return "%20E %12u %19H %6t %N" if "long" in options else "%20E %9u %19H %N"
    if "summarize" in options:
        return f"%{partition}P %.5a %.10l %.16F %N"
    if "Node" in options:
        rest = "%.11T %4c %.8z %.6m %.8d %.6w %.8f %20E" if "long" in options else "%6t"
        return f"%{name + 1}N %.6D %.{partition}P {rest}"
    rest = "%.10s %.4r %.8h %.10g %.6D %.11T" if "long" in options else "%.6D %.6t"
    return f"%{partition}P %.5a %.10l {rest} %N"


def _node_filter(options: Options) -> Callable[[Node], bool]:
    names, states = (
        set(hostlists.expand(options.get("nodes", ""))),
        [each.lower() for each in items(options, "states")],
    )
    states = ["draining" if state == "drng" else state for state in states if state != "all"]
    for state in states:
        if not any(known.startswith(state) for known in _KNOWN_STATES.split()):
            raise SlurmError(f"Invalid state {state[:100]!r}; the states are {_KNOWN_STATES}")

    def is_wanted(node: Node) -> bool:
        state = nodes.state(node)
        responds = not state.endswith("*")
        return (
            (not names or node.name in names)
            and (not states or state.startswith(tuple(states)) or ("no_respond" in states and not responds))
            and ("list-reasons" not in options or state.startswith(("down", "drain")))
            and ("dead" if responds else "responding") not in options
        )

    return is_wanted
