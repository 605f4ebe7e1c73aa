"""A user's accounts, which are the projects that their token is limited to."""

from typing import NamedTuple

from rota.sdk.client import Client


class Association(NamedTuple):
    """A user in an account."""

    user: str
    account: str
    weight: float


def associations(client: Client) -> list[Association]:
    """The caller's. A token that may use any project has none, which clients take as leave to name any account."""
    status, policies = client.status(), client.policies()
    weight = getattr(policies.users.get(status.user), "weight", None) or policies.cluster.weight or 1
    return [Association(status.user, project, weight) for project in status.projects]
