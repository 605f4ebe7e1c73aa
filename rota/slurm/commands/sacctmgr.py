"""`sacctmgr`: list the caller's accounts. Rota's own commands change users and limits."""

from collections.abc import Callable

from rota.sdk.client import Client
from rota.slurm.errors import SlurmError
from rota.slurm.listing.accounts import Association, associations
from rota.slurm.listing.nodes import CLUSTER
from rota.slurm.listing.tables import Accounting
from rota.slurm.syntax.arguments import Parser

PARSER = Parser(
    "sacctmgr [OPTIONS] list user|account|association|cluster|qos [NAME] [format=FIELDS]",
    "i,immediate n,noheader p,parsable P,parsable2 Q,quiet r,readonly s,associations v,verbose",
)
_UNSET = "Admin Descr GrpJobs GrpTRES MaxJobs MaxSubmit MaxTRES MaxTRESPU MaxWall Org Partition Priority"
FIELDS: dict[str, tuple[int, Callable[[Association], object]]] = {
    "Account": (10, lambda each: each.account),
    "Cluster": (10, lambda _: CLUSTER),
    "DefaultAccount": (10, lambda each: each.account),
    "Name": (10, lambda _: "normal"),
    "QOS": (20, lambda _: "normal"),
    "Share": (9, lambda each: f"{each.weight:g}"),
    "User": (10, lambda each: each.user),
    **dict.fromkeys(_UNSET.split(), (10, lambda _: "")),
}
_FORMATS = {
    "users": "User,DefaultAccount,Admin",
    "accounts": "Account,Descr,Org",
    "associations": "Cluster,Account,User,Partition,Share,QOS",
    "clusters": "Cluster",
    "qos": "Name,Priority,MaxWall",
}


def main(arguments: list[str]) -> int:
    options, words = PARSER.parse(arguments, intermixed=True)
    if len(words) < 2 or words[0].lower() not in ("list", "show"):
        raise SlurmError(
            "Rota's sacctmgr can only list; use `rota token` for users, and `rota policy` for limits"
        )
    if not (entity := next((name for name in _FORMATS if name.startswith(words[1].lower())), None)):
        raise SlurmError(f"Unknown entity {words[1][:100]!r}; Rota lists {', '.join(_FORMATS)}")
    given = {key.lower(): value for key, _, value in (word.partition("=") for word in words[2:])}
    table = Accounting(FIELDS, given.get("format") or _FORMATS[entity])
    rows = [Association("", "", 1)] if entity in ("clusters", "qos") else associations(Client())
    accounts = given.get("account") or given.get("accounts")
    table.print([row for row in rows if not accounts or row.account in accounts.split(",")], options)
    return 0
