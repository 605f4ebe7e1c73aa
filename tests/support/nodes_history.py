"""Nodes with credentials of their own on the pure core, and an example of each such command and fact."""

import hashlib

from msgspec.structs import replace

from rota.projections.live.credentials import NODE_ACTOR
from rota.schemas.messages import commands, reports
from rota.schemas.messages.parts import PROTOCOL
from tests.support.core import inventory

EXAMPLES = [
    ("admin", commands.CreateJoinToken("j", "ab" * 32, 60.0)),
    ("admin", commands.RevokeJoinToken("j")),
    ("anyone", commands.IssueCredential("m", "c", "ab" * 32, "cd" * 32, "admin_token")),
    ("admin", commands.RevokeNode("n")),
    ("admin", commands.RetireSharedCredential()),
]


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def make_join_token(core, id, lifetime=3600.0, single_use=False):
    core.now += 0.001
    assert core.command(commands.CreateJoinToken(id, digest(id), lifetime, single_use)).status == "done"
    return id


def issue(core, node, join_token=None, shown=None, secret=None, incarnation=""):
    """Ask for a credential, whose id is `secret`, or else the node's name. Returns the outcome."""
    secret, shown = secret or node, shown or ("join_token" if join_token else "admin_token")
    action = commands.IssueCredential(
        node, secret, digest(f"token {secret}"), digest(f"key {secret}"), shown, join_token, incarnation
    )
    return core.command(action, NODE_ACTOR)


def say_hello(core, node, credential, session="first", starts=1, **hardware):
    hello = reports.Hello("nonce", PROTOCOL, starts, inventory(**hardware))
    core.take(reports.Reports(node, "first", session, "", 0, hello=hello, credential=credential))


def join(core, node, join_token=None, **hardware):
    outcome = issue(core, node, join_token)
    assert outcome.status == "done", outcome.message
    say_hello(core, node, node, **hardware)


def signed(core, node, *sent):
    return replace(core.record(node, *sent), credential=core.state.credentials.standing[node].id)


def add(core):
    """Produce each fact about credentials. Call this last: no node can join or report unsigned afterwards."""
    core.add_node("sharing")
    join(core, "stolen", make_join_token(core, "lent", single_use=True))
    assert core.command(commands.RevokeNode("stolen")).status == "done"
    for name in core.state.credentials.sharing(core.state.nodes):
        assert (
            issue(core, name, shown="shared", incarnation=core.state.nodes[name].incarnation).status == "done"
        )
    assert core.command(commands.RetireSharedCredential()).status == "done"
