"""Check whether jobs could read Rota's secrets, and so act as a node or as an admin."""

import os
import pwd
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from rota.api.doctor.wording import named
from rota.fs.machine_id import machine_id
from rota.projections.live.node import Node
from rota.schemas.base.units import listed
from rota.schemas.http.doctor import Finding
from rota.schemas.spec.inventory import JobAccount

_RUN_AS = "as root, with `--run-as ACCOUNT` for an unprivileged account that runs nothing else of Rota"


def findings(nodes: Mapping[str, Node], members: Collection[str]) -> Iterator[Finding]:
    """`members` are the users who may run jobs, and are not admins of the whole cluster."""
    accounts = {name: account for name, node in nodes.items() if (account := node.inventory.job_account)}
    machine, own_name = machine_id(), None
    with suppress(KeyError):
        own_name = pwd.getpwuid(os.geteuid()).pw_name

    def shares_the_gateways_account(account: JobAccount) -> bool:
        if not machine or account.machine != machine:
            return False
        if account.uid is None:  # under `--run-as submitter`, which runs nothing as root
            return own_name in members and os.geteuid() != 0
        return account.uid in (0, os.geteuid())

    as_server = sorted(
        name
        for name, each in accounts.items()
        if each.reads_server_secrets or shares_the_gateways_account(each)
    )
    as_node = sorted({name for name, each in accounts.items() if each.reads_agent_secrets} - set(as_server))
    unreported = sorted(nodes.keys() - accounts.keys())
    if not (as_server or as_node or unreported):
        yield Finding(
            "secrets", "ok", "secrets", "No node runs jobs under an account that holds Rota's secrets."
        )
        return
    if not members:
        message = "Only admins can run jobs. Before adding a member, check again: a job "
        message += "can" if as_server or as_node else "may be able to"
        message += f" read Rota's secrets on {named([*as_server, *as_node, *unreported])}."
        yield Finding("secrets", "ok", "only_admins", message)
        return
    who = listed(sorted(members))
    if as_server:
        yield Finding(
            "secrets",
            "error",
            "jobs_read_server_secrets",
            f"Jobs on {named(as_server)} can read the servers' secrets, so {who} could become an admin.",
            f"Start `rota up` or the agent {_RUN_AS}. Or use `rota up --no-agent`.",
            as_server,
        )
    if as_node:
        yield Finding(
            "secrets",
            "warning",
            "jobs_read_node_secrets",
            f"Jobs on {named(as_node)} can read the agent's credentials, so {who} could act as that node, "
            "and read the `env` values of its other jobs.",
            f"Start the agent {_RUN_AS}.",
            as_node,
        )
    if unreported:
        message = f"The agent of {named(unreported)} is too old to say which account runs its jobs."
        yield Finding("secrets", "unknown", "job_account", message, "Upgrade and restart it.", unreported)
