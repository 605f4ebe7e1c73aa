"""Who may take files out of a project's synced folders, and the record of it."""

import pytest

from rota.schemas.base import codec
from rota.schemas.http.manifest import Current, Manifest
from rota.sdk.client import Client
from rota.sdk.errors import Refused
from rota.sdk.files import sync_project
from rota.sdk.uploads import upload


@pytest.fixture(scope="module")
def members(cluster):
    return [Client(cluster.url, cluster.client.create_token(user).token) for user in ("ada", "bob")]


def run(client, project, command, state="succeeded", folder=None):
    document = {"project": project, "sync": {"folders": ["data"]}, "jobs": {"main": {"command": command}}}
    assert client.submit(document, folder=folder).wait(90).state == state


def refusal(client, project, path):
    with pytest.raises(Refused) as refused:
        sync_project(client, project, remove=path)
    assert refused.value.status == 403
    return str(refused.value)


def forget_publishers(admin, project):
    """Publish the manifest again without its `publishers`, as an agent of the first release does."""
    address = f"/v1/projects/{project}/sync"
    base = admin.http.call("GET", address, Current).manifest
    manifest = codec.decode(b"".join(admin.http.chunks(f"/v1/blobs/{base}")), Manifest)
    older = {key: value for key, value in codec.to_document(manifest).items() if key != "publishers"}
    digest = upload(admin.http, codec.encode(older))
    admin.http.call("POST", f"{address}/manifest", Current, {"base": base, "manifest": digest})


def test_only_the_publisher_or_an_admin_removes_a_file_and_the_path_is_on_record(cluster, members, tmp_path):
    (ada, bob), project = members, "shared-removal"
    (tmp_path / "data").mkdir()
    (tmp_path / "data/shipped").write_text("with ada's code")
    run(ada, project, "mkdir data/ada && touch data/ada/1 data/ada/2", folder=tmp_path)
    run(bob, project, "touch data/bob")
    run(ada, project, "touch data/left; false", "failed")
    assert "Nothing is published" in refusal(bob, project, "data/left")
    sync_project(bob, project)
    for path in ("data/ada/1", "data/ada", "data/shipped", "data/left", "data"):
        assert refusal(bob, project, path).startswith("ada published"), path
    run(bob, project, "test -f data/ada/1 -a -f data/shipped -a -f data/left")

    assert sync_project(ada, project, remove="./data/ada/").removed == 2
    assert sync_project(cluster.client, project, remove="data/bob").removed == 1
    published = [event.data for event in bob.events(type="folders.published", project=project)]
    assert [(data["actor"], data["removed"]) for data in published if data["removed"]] == [
        ("ada", "data/ada"),
        (cluster.client.status().user, "data/bob"),
    ]
    assert "removed=data/ada" in cluster.rota("events", "--project", project, "--type", "folders").stdout


def test_a_file_of_no_known_publisher_is_its_projects_only_users_or_an_admins(cluster, members):
    (ada, bob), project = members, "older-removal"
    run(ada, project, "touch data/1 data/2")
    forget_publishers(cluster.client, project)
    assert "not on record" in refusal(bob, project, "data/1")
    assert sync_project(ada, project, remove="data/1").removed == 1
    run(bob, project, "true")
    assert "not on record" in refusal(ada, project, "data/2")
