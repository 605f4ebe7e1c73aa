"""`sshare`: list the caller's accounts and fair-share weight. `rota usage` has the hours used."""

from collections.abc import Callable

from rota.sdk.client import Client
from rota.slurm.listing.accounts import Association, associations
from rota.slurm.listing.nodes import CLUSTER
from rota.slurm.listing.tables import Accounting
from rota.slurm.syntax.arguments import Parser, items

PARSER = Parser(
    "sshare [OPTIONS]",
    "A,accounts+ a,all l,long M,clusters= n,noheader o,format= p,parsable P,parsable2 u,users+ U,Users v,verbose",
)
DEFAULT = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
FIELDS: dict[str, tuple[int, Callable[[Association], object]]] = {
    "Account": (-20, lambda each: each.account),
    "User": (10, lambda each: each.user),
    "RawShares": (10, lambda each: f"{each.weight:g}"),
    "NormShares": (11, lambda _: ""),
    "RawUsage": (11, lambda _: ""),
    "EffectvUsage": (13, lambda _: ""),
    "FairShare": (10, lambda _: ""),
    "Cluster": (10, lambda _: CLUSTER),
    "Partition": (12, lambda _: ""),
}


def main(arguments: list[str]) -> int:
    options = PARSER.parse_only_options(arguments)
    table, accounts = Accounting(FIELDS, options.get("format", DEFAULT)), items(options, "accounts")
    table.print(
        [each for each in associations(Client()) if not accounts or each.account in accounts], options
    )
    return 0
