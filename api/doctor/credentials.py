"""Check that each node has a credential of its own, and that the one that nodes once shared is retired."""

from collections.abc import Mapping

from rota.api.doctor.wording import named
from rota.fs.machine_id import machine_id
from rota.projections.live.credentials import Credentials
from rota.projections.live.node import Node
from rota.schemas.http.doctor import Finding

_RETIRE = "`rota nodes retire-shared`"


def finding(credentials: Credentials, nodes: Mapping[str, Node]) -> Finding:
    if sharing := credentials.sharing(nodes):
        return Finding(
            "credentials",
            "warning",
            "shared_credential",
            f"The shared credential is still used by {named(sharing)}, so any node that knows it can act as those.",
            f"Upgrade and restart their agents, with --join or --gateway. Then run {_RETIRE}.",
            sharing,
        )
    if credentials.shared == "retired":
        message = "Each node has its own credential, and the shared one is retired."
        return Finding("credentials", "ok", "credentials", message)
    machine = machine_id()
    on_this_server = {
        name
        for name, node in nodes.items()
        if (account := node.inventory.job_account)
        and (account.machine == machine or account.reads_server_secrets)
    }
    # A node that got its credential without a join token showed the shared one, and so knows it.
    moved = {name for name, credential in credentials.standing.items() if credential.join_token is None}
    if knowing := sorted(moved - on_this_server):
        message = (
            f"No node uses the shared credential, but it still works, and may be known on {named(knowing)}."
        )
        return Finding(
            "credentials", "warning", "shared_credential_valid", message, f"Run {_RETIRE}.", knowing
        )
    message = f"Each node has its own credential. The shared one works until {_RETIRE}."
    return Finding("credentials", "ok", "credentials", message)
