"""`scontrol`: show jobs, nodes and partitions, change jobs and nodes, and convert host lists."""

import os
from pathlib import Path

from rota.slurm.errors import SlurmError
from rota.slurm.syntax import hostlists
from rota.slurm.syntax.arguments import Parser

PARSER = Parser(
    """scontrol [OPTIONS] show job|node|partition|config|hostnames|hostlist|hostlistsorted [NAME]
       scontrol hold|release|requeue|requeuehold|suspend|resume JOB_ID...
       scontrol update JobId=ID TimeLimit=[+-]TIME|Nice=N|Priority=N
       scontrol update NodeName=NAMES State=DRAIN|RESUME [Reason=TEXT]
       scontrol write batch_script JOB_ID [FILE]
       scontrol ping""",
    "a,all d,details M,clusters= local o,oneliner Q,quiet v,verbose",
)
VERBS = (
    "show",
    "hold",
    "uhold",
    "release",
    "requeue",
    "requeuehold",
    "suspend",
    "resume",
    "update",
    "write",
    "ping",
)


def main(arguments: list[str]) -> int:
    options, words = PARSER.parse(arguments, intermixed=True)
    verb, subject, *rest = [*words, "", ""][: max(2, len(words))]
    meant = [each for each in VERBS if each.startswith(verb.lower())]
    verb = meant[0] if len(meant) == 1 else verb
    if verb.lower() == "show" and subject.lower().startswith("host"):
        _convert_hosts(subject.lower(), " ".join(rest))
        return 0
    # Imported only here, since scripts convert host lists far more often, and that needs no client.
    from rota.slurm.commands.scontrol_cluster import run

    run(verb.lower(), words[1:], one_line="oneliner" in options)
    return 0


def _convert_hosts(subject: str, text: str) -> None:
    if "hostnames".startswith(subject):
        own = os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST", "")
        if not (names := hostlists.expand(text or own)):
            raise SlurmError("host list is empty")
        print("\n".join(names))
    elif "hostlistsorted".startswith(subject):
        names = hostlists.expand(
            Path(text).read_text(encoding="utf-8-sig", errors="replace") if "/" in text else text
        )
        print(
            hostlists.compress(
                sorted(names, key=hostlists.sort_key) if len(subject) > len("hostlist") else names
            )
        )
    else:
        raise SlurmError(f"invalid entity: {subject[:100]} for keyword: show")
