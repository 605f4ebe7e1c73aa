"""People and their limits, from outside: `rota user`, expiring tokens, changes in bulk, and bounds for each user."""

import json
import socket
from contextlib import ExitStack

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from rota.sdk.client import Client
from rota.sdk.errors import Refused, Unreachable
from rota.streams.kafka import topics
from rota.streams.kafka.tail import Tail
from tests.support.cluster import Cluster
from tests.support.terminal import Terminal
from tests.support.waiting import until

CONNECTIONS = 5
STUBBORN = "trap '' TERM; echo ready; sleep 600"


@pytest.fixture(scope="module")
def cluster(broker, tmp_path_factory):
    env = {"ROTA_MAX_USER_CONNECTIONS": str(CONNECTIONS)}
    with Cluster(tmp_path_factory.mktemp("sharing"), "--cpus", "8", broker=broker, env=env) as started:
        started.add_agent("second", "--cpus", "8")
        yield started


class Member:
    """A user with a new token, as a client and as the variables of a command line."""

    def __init__(self, cluster, name, **options):
        self.token = cluster.client.create_token(name, **options).token
        self.client = Client(cluster.url, self.token, patience=0)
        self.env = {"ROTA_URL": cluster.url, "ROTA_TOKEN": self.token}

    def submit(self, command="true", **keys):
        return self.client.submit({"jobs": {"main": {"command": command, "workdir": "/", **keys}}}).id


def open_socket(cluster, token):
    address = cluster.url.replace("http", "ws") + "/v1/ws/cluster"
    return connect(address, additional_headers={"Authorization": f"Bearer {token}"}, proxy=None)


def journal_bytes(cluster):
    with Tail(cluster.kafka, topics.JOURNAL) as tail:
        return sum(len(record.value) for batch in tail.catch_up() for record in batch)


def test_large_defaults_cost_the_journal_about_what_was_sent_and_reach_the_job(cluster):
    ada, before = Member(cluster, "ada"), journal_bytes(cluster)
    jobs = {f"j{number}": {"cpus": 99} for number in range(600)} | {"j0": {"env": {"OWN": "1"}}}
    defaults = {"command": "echo ${#BIG} $OWN", "workdir": "/", "env": {"BIG": "x" * 100_000}}
    document = {"defaults": defaults, "jobs": jobs}
    for submit in (lambda: ada.client.submit(document), lambda: ada.client.rerun("last")):
        number = submit().id
        assert ada.client.wait(f"{number}/j0", 60).state == "succeeded"
        assert b"".join(ada.client.logs(f"{number}/j0")) == b"100000 1\n"
    assert journal_bytes(cluster) - before < 2 * 3 * len(json.dumps(document))
    assert len(ada.client.experiment(number).jobs) < 600, "one answer is bounded"
    assert [job.name for job in ada.client.jobs(number)] == list(jobs)
    assert len(list(ada.client.all_jobs(experiments=[number]))) == 600
    cluster.rota("cancel", "--user", "ada", "--yes")


def test_a_forced_cancel_kills_a_job_that_ignores_term_on_another_node(cluster):
    bob = Member(cluster, "bob")
    assert (
        "max_grace" in cluster.rota("run", "--grace", "3650d", "--", "true", env=bob.env, status=125).stderr
    )
    number = bob.submit(STUBBORN, grace="1h", node="second")
    until(lambda: b"".join(bob.client.logs(f"{number}/main")) if bob.client.poll(number).started_at else None)
    cluster.rota("cancel", number)
    assert cluster.client.job(f"{number}/main").state == "stopping"
    cluster.rota("cancel", number, "--force")
    cluster.client.wait(number, 60)
    assert cluster.client.job(f"{number}/main").exit_code == 137
    assert "only an admin" in cluster.rota("retry", number, env=bob.env, status=2).stderr


def test_several_references_or_filters_are_changed_at_once(cluster):
    cy, dee = Member(cluster, "cy"), Member(cluster, "dee")
    own, other = [cy.submit(cpus=99) for _ in range(7)], dee.submit(cpus=99)

    def run(*args, status=0):
        return cluster.rota(*args, env=cy.env, status=status)

    def states():
        return [cluster.client.job(f"{number}/main").state for number in (*own, other)]

    assert [each["changed"] for each in json.loads(run("pause", *own[:2], "--json").stdout)] == [1, 1]
    assert run("unpause", "--state", "queued").stdout.count("Unpaused") == 2
    assert "99999" in run("cancel", own[0], 99999, status=2).stderr
    assert "is empty" in run("cancel", "--user", "", status=2).stderr
    assert "or else by filters" in run("cancel", status=2).stderr
    assert "cancel 7 experiments of cy" in run("cancel", "--state", "queued", status=2).stderr
    listed = json.loads(run("cancel", "--state", "queued", "--dry-run", "--json").stdout)
    assert [int(each["ref"]) for each in listed] == own[::-1]
    assert states() == ["queued"] * 8

    assert "1 of 2 were refused" in run("cancel", other, own[0], status=1).stderr
    run("cancel", "--state", "queued", "--yes")
    assert states() == ["cancelled"] * 7 + ["queued"]
    run("retry", *own[:2])
    run("rm", "--user", "cy")
    assert [each.removed for each in cluster.client.experiments(user="cy")] == [True] * 5 + [False] * 2


@pytest.mark.parametrize(("answer", "state"), [("n", "queued"), ("y", "cancelled")])
def test_an_admin_is_asked_before_changing_the_work_of_others(cluster, answer, state):
    number = Member(cluster, f"eve-{answer}").submit(cpus=99)
    with Terminal(cluster, "cancel", "--user", f"eve-{answer}") as terminal:
        terminal.shows(f"Cancel 1 experiment of eve-{answer}")
        terminal.type(f"{answer}\r")
        assert terminal.exit_status() == (answer == "n")
    assert cluster.client.poll(number).state == state


def test_a_user_is_listed_and_removed(cluster):
    fay = Member(cluster, "fay", lifetime=3600)
    fay.client.wait(fay.submit("head -c 100000 /dev/zero > $ROTA_OUTPUT_DIR/zeros"), 60)
    running, waiting = fay.submit("echo $ROTA_TOKEN; " + STUBBORN, token=True), fay.submit(cpus=99)
    until(lambda: fay.client.poll(running).counts.get("running"))
    job_token = until(lambda: b"".join(fay.client.logs(f"{running}/main")).split())[0].decode()
    (row,) = (each for each in cluster.json("user", "ls") if each["name"] == "fay")
    assert (row["roles"], row["running"], row["waiting"], row["cpus"]) == (["member"], 1, 1, 1)
    assert row["active_at"] and row["tokens"][0]["expires_at"] and row["disk"] >= 100_000
    cluster.rota("user", "ls", env=fay.env, status=2)

    assert "revoked 1 token, and cancelled 2 jobs" in cluster.rota("user", "remove", "fay").stdout

    for token, why in ((fay.token, "was revoked"), (job_token, "was removed")):
        with pytest.raises(Refused, match=why):
            Client(cluster.url, token).status()
    assert cluster.client.poll(waiting).state == "cancelled"
    assert "removed" in cluster.rota("user", "ls").stdout
    cluster.rota("cancel", running, "--force")


def test_an_expired_token_is_refused_and_its_sockets_close(cluster):
    token = cluster.json("token", "create", "gus", "--expires", "4s")["token"]
    with open_socket(cluster, token) as live, pytest.raises(ConnectionClosed, match="has expired"):
        while True:
            live.recv(60)
    with pytest.raises(Refused, match="The token expired at"):
        Client(cluster.url, token).status()
    assert "expired" in cluster.rota("token", "list").stdout


def test_one_users_sockets_and_requests_do_not_shut_others_out(cluster):
    hal, ivy = Member(cluster, "hal"), Member(cluster, "ivy")
    with ExitStack() as stack:
        for _ in range(CONNECTIONS):
            stack.enter_context(open_socket(cluster, hal.token))
        refused = cluster.rota("run", "--", "true", env=hal.env, status=125)
        assert "hal has the limit of 5 WebSockets open" in refused.stderr
        wait = f"GET /v1/experiments/{hal.submit(cpus=99)}/wait HTTP/1.1\r\nAuthorization: Bearer {hal.token}"
        for _ in range(2 * CONNECTIONS):
            held = stack.enter_context(
                socket.create_connection(("127.0.0.1", int(cluster.url.rpartition(":")[2])))
            )
            held.sendall(f"{wait}\r\nHost: x\r\n\r\n".encode())
        until(lambda: "limit of 5 requests in progress" in refusal_of(hal.client.status))
        assert cluster.rota("run", "--", "echo", "hello", env=ivy.env).stdout == "hello\n"
    until(lambda: not refusal_of(hal.client.status))
    assert cluster.rota("run", "--", "echo", "again", env=hal.env).stdout == "again\n"


def refusal_of(request):
    try:
        request()
    except Unreachable as error:
        return str(error)
    return ""


def test_a_flood_of_commands_is_refused_without_a_fact(cluster):
    jo = Member(cluster, "jo")
    number = jo.submit(cpus=99)
    cluster.rota("policy", "set", "max_command_rate=0.01", "--user", "jo")
    refusals = [refusal_of(lambda: jo.client.set_priority(number, -1)) for _ in range(20)]
    assert refusals[0] == "" and "max_command_rate of 0.01" in refusals[-1]
    done = list(cluster.client.events(type="rota.command.done.v1", user="jo"))
    assert len(done) == 1 + refusals.count("") <= 5
    assert jo.client.poll(number).state == "queued", "reading is not a command"


def test_a_member_of_one_project_submits_there_by_default(cluster):
    kim = Member(cluster, "kim")
    cluster.rota("policy", "set", "members=kim, lee", "--project", "vision")
    assert "members=kim,lee" in cluster.rota("policy", "show").stdout
    assert cluster.client.poll(kim.submit()).project == "vision"
    assert (
        "--project with vision"
        in cluster.rota("run", "--project", "x", "--", "true", env=kim.env, status=125).stderr
    )
    assert cluster.client.audit().violations == []
