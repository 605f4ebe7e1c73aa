"""Each node is itself: what one node's credential is refused, revocation, and join tokens."""

import base64
import hashlib
import json
import signal
import time

import httpx
import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from rota.agents.keeper.launch import end_keeper
from rota.api.server.app import load_routes
from rota.api.web.node_rights import RULES
from rota.config.join import read_token
from rota.config.kafka import KafkaSettings
from rota.local.home import Home
from rota.schemas.base import codec
from rota.schemas.base.errors import REVOKED
from rota.schemas.http.manifest import Manifest
from rota.schemas.journal import facts
from rota.schemas.messages.logs import Chunk
from rota.schemas.messages.reports import RankEnded, Reports, Tick
from rota.schemas.messages.samples import HostReading, MetricPoint, RankReading, Sample
from rota.streams.journal.reader import JournalReader
from rota.streams.kafka import encryption, signatures, topics
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaRefused
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.tail import Tail
from tests.support.cluster import NODE, Cluster
from tests.support.node import processes_with
from tests.support.waiting import until

SECRET = "the-value-that-only-beta-may-see"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Rota's own Kafka, and the nodes alpha and beta beside that of `rota up`."""
    with Cluster(tmp_path_factory.mktemp("lab")) as cluster:
        cluster.agents = {name: cluster.add_agent(name) for name in ("alpha", "beta")}
        yield cluster


class Holder:
    """Someone who has what is in one node's state folder, and nothing else."""

    def __init__(self, cluster, name):
        own = json.loads((cluster.folder / name / f"credentials-{name}.json").read_text())
        joined = json.loads((cluster.folder / name / "membership.json").read_text())["membership"]
        self.name, self.token, self.key, self.url = name, own["token"], own["key"], cluster.url
        self.kafka = KafkaSettings(
            servers=joined["kafka"],
            prefix=joined["topic_prefix"],
            user=joined["kafka_user"],
            password=joined["kafka_password"],
            mechanism=joined["kafka_mechanism"],
        )

    def request(self, method, path, token=None, **options):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return httpx.request(method, self.url + path, headers=headers, trust_env=False, timeout=60, **options)

    def send(self, topic, message, key, signed_as):
        """Write a record that is signed with this node's key under some name, or with None unsigned."""
        with Producer(self.kafka, signer=signed_as and (signed_as, self.key)) as producer:
            return producer.submit(topic, codec.encode(message), key=key).result()


def servers_kafka(cluster):
    shared = Home(cluster.home).last_run().shared["server"]
    names = {"servers": "KAFKA", "prefix": "TOPIC_PREFIX", "user": "KAFKA_USER", "password": "KAFKA_PASSWORD"}
    return KafkaSettings(**{field: shared[f"ROTA_{name}"] for field, name in names.items()})


def journal(cluster, kind):
    with JournalReader(servers_kafka(cluster)) as reader:
        return [fact for batch in reader.catch_up() for fact in batch if isinstance(fact, kind)]


def rejected(cluster, topic):
    """How many records of a topic the processor, or for logs and readings the gateway, has discarded."""
    port = Home(cluster.home).last_run().ports["metrics" if topic == topics.REPORTS else "gateway"]
    text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(each.value for each in samples if "rejected" in each.name and each.labels == {"topic": topic})


def start_on(cluster, node, name, **job):
    """A job with code, a synced folder and a secret of its own, which has stored outputs and runs until cancelled."""
    folder = cluster.work / name
    (folder / "data").mkdir(parents=True)
    (folder / "data/table").write_text(f"the table of {name}")
    (folder / "run.sh").write_text(f"echo {name} runs; exec sleep 600.{time.time_ns()}\n")
    jobs = {
        "make": {"command": 'echo made > "$ROTA_OUTPUT_DIR/model"', "node": node, "persist": True},
        "main": {"command": "sh run.sh", "node": node, "needs": ["make"], **job},
    }
    document = {"project": name, "code": ".", "sync": {"folders": ["data"]}, "jobs": jobs}
    submitted = cluster.client.submit(document, folder=folder)
    ref = f"{submitted.id}/main"
    until(lambda: cluster.client.job(ref).state == "running", message=cluster.logs)
    until(lambda: b"runs" in b"".join(cluster.client.logs(ref)))
    return submitted.id


@pytest.fixture(scope="module")
def betas(lab):
    """The id of an experiment that runs on beta, while another runs on alpha."""
    numbers = [start_on(lab, "alpha", "ours"), start_on(lab, "beta", "theirs", env={"PASSWORD": SECRET})]
    yield numbers[1]
    for number in numbers:
        lab.rota("cancel", number)
        lab.rota("wait", number, status=None)


def test_each_node_has_its_own_secrets_which_nothing_public_shows(lab, betas):
    alpha, beta = Holder(lab, "alpha"), Holder(lab, "beta")
    assert len({alpha.kafka.user, beta.kafka.user, "agent"}) == 3
    found = lab.client.node_credentials()
    assert [each.node for each in found.nodes] == ["alpha", "beta", NODE] and not found.shared_nodes
    shared = json.loads((lab.home / "secrets.json").read_text())
    kept = "".join(path.read_text() for path in (lab.folder / "alpha").glob("*.json"))
    assert shared["agent_token"] not in kept and shared["passwords"]["agent"] not in kept

    shown = "".join(
        lab.rota(*command, "--json").stdout for command in (["events"], ["nodes"], ["nodes", "credentials"])
    )
    assert "rota.credential.issued.v1" in shown
    with Tail(servers_kafka(lab), topics.JOURNAL) as tail:
        stored = b"".join(record.value for batch in tail.catch_up() for record in batch).decode()
    assert alpha.key in stored and alpha.key not in shown
    assert alpha.token not in stored + shown and alpha.kafka.password not in stored + shown


def test_a_node_reads_only_its_own_orders_and_no_other_topic(lab, betas):
    alpha, beta = Holder(lab, "alpha"), Holder(lab, "beta")
    with Tail(alpha.kafka, topics.ORDERS) as tail:
        records = [record for batch in tail.catch_up() for record in batch]
    assert not any(SECRET.encode() in record.value for record in records)
    for_beta = [record.value for record in records if record.key == b"beta"]
    assert any(SECRET.encode() in encryption.decrypt(beta.key, value) for value in for_beta)
    for value in for_beta:
        assert SECRET.encode() not in base64.b64decode(json.loads(value)["data"])
        with pytest.raises(codec.Malformed):
            encryption.decrypt(alpha.key, value)
    for topic in topics.PLANS.keys() - {topics.ORDERS}:
        with pytest.raises(KafkaRefused), Tail(alpha.kafka, topic) as tail:
            tail.read(30)
    for topic in (topics.ORDERS, topics.COMMANDS, topics.JOURNAL, topics.RESOURCES_LATEST):
        with pytest.raises(KafkaRefused):
            alpha.send(topic, {}, "beta", "alpha")


def test_a_node_cannot_report_log_or_sample_as_another(lab, betas):
    alpha, job = Holder(lab, "alpha"), f"{betas}/main"
    timeline = journal(lab, facts.TimelineStarted)[-1].timeline
    # All that is needed to pass for beta is given here, though no node could read it.
    joined = [fact for fact in journal(lab, facts.NodeJoined) if fact.node == "beta"][-1]
    taken = [fact for fact in journal(lab, facts.NodeReported) if fact.node == "beta"][-1].taken
    ended = Reports(
        "beta", joined.incarnation, joined.session, timeline, 0, taken + 1, [RankEnded(job, 1, 0, "exit", 0)]
    )
    ended.credential = next(each.id for each in lab.client.node_credentials().nodes if each.node == "beta")
    reading = RankReading(job, 1, 0, points=[MetricPoint("forged", 1.0)])
    sample = Sample("beta", timeline, time.time(), 2.0, HostReading(cpu_cores=4321.0), ranks=[reading])
    forgeries = [
        (topics.REPORTS, ended, "beta"),
        (topics.REPORTS, Tick(0, 1), None),
        (topics.LOGS, Chunk.of(timeline, job, 1, 0, len("theirs runs\n"), b"forged\n"), job),
        (topics.RESOURCES, sample, "beta"),
    ]
    for topic, message, key in forgeries:
        before = rejected(lab, topic)
        for signed_as in ("alpha", "beta", signatures.LEADER, None):
            alpha.send(topic, message, key, signed_as)
        until(lambda topic=topic, before=before: rejected(lab, topic) == before + 4, message=lab.logs)
    before = rejected(lab, topics.RESOURCES)
    alpha.send(topics.RESOURCES, replace(sample, node="alpha", host=HostReading()), "alpha", "alpha")
    until(lambda: rejected(lab, topics.RESOURCES) == before + 1)

    assert lab.client.job(job).state == "running"
    assert b"".join(lab.client.logs(job)) == b"theirs runs\n"
    assert "forged" not in lab.rota("show", job, "--json").stdout
    assert 4321.0 not in {point.cpu_cores for point in lab.client.node_resources("beta")}
    assert lab.agents["beta"].poll() is None


def test_a_node_gets_nothing_of_anothers_jobs_from_the_gateway(lab, betas):
    alpha, beta = Holder(lab, "alpha"), Holder(lab, "beta")
    code = next(
        fact for fact in journal(lab, facts.ExperimentSubmitted) if fact.experiment == betas
    ).spec.workspace.code
    manifest = beta.request("GET", "/v1/projects/theirs/sync").json()["manifest"]
    wanted = {"node": "beta", "jobs": [["make", 1]], "stored": True}
    only_betas = [
        ("GET", f"/v1/blobs/{code}", None),
        ("GET", f"/v1/blobs/{manifest}", None),
        ("GET", f"/v1/blobs/{hashlib.sha256(b'the table of theirs').hexdigest()}", None),
        ("GET", "/v1/projects/theirs/sync", None),
        ("POST", "/v1/projects/theirs/sync/manifest", {"base": manifest, "manifest": manifest}),
        ("GET", f"/v1/experiments/{betas}/jobs/main/inputs", None),
        ("GET", f"/v1/experiments/{betas}/jobs/make/locations", None),
        ("POST", f"/v1/experiments/{betas}/files", wanted),
        ("GET", "/v1/nodes/beta/outputs", None),
    ]
    for method, path, body in only_betas:
        assert beta.request(method, path, json=body).status_code == 200, path
        assert alpha.request(method, path, json=body).status_code == 403, path
    nobodys = [
        ("GET", f"/v1/blobs/{hashlib.sha256(b'made' + bytes([10])).hexdigest()}", None),
        ("GET", f"/v1/experiments/{betas}/locations", None),
        ("POST", f"/v1/experiments/{betas}/files", wanted | {"loose_files": True}),
        ("GET", f"/v1/transfers/{code}", None),
        ("PUT", f"/v1/transfers/{code}", None),
        ("GET", f"/v1/experiments/{betas}", None),
        ("DELETE", "/v1/nodes/alpha?revoke=true", None),
    ]
    for method, path, body in nobodys:
        assert beta.request(method, path, json=body).status_code == 403, path

    as_beta = {"credential": {"node": "beta", "token": alpha.token, "key": alpha.key}}
    assert alpha.request("POST", "/v1/join", json=as_beta).status_code == 403
    assert alpha.request("POST", "/v1/join").status_code == 401


def test_a_node_may_finish_pulling_synced_files_that_others_have_replaced(lab, betas):
    beta, path = Holder(lab, "beta"), "/v1/projects/theirs/sync"
    first = base = beta.request("GET", path).json()["manifest"]
    empty = codec.encode(Manifest())
    for content in (empty + b" ", empty):
        digest = hashlib.sha256(content).hexdigest()
        assert beta.request("PUT", f"/v1/blobs/{digest}", content=content).is_success
        assert beta.request("POST", f"{path}/manifest", json={"base": base, "manifest": digest}).is_success
        base = digest
    for digest in (
        hashlib.sha256(empty + b" ").hexdigest(),
        first,
        hashlib.sha256(b"the table of theirs").hexdigest(),
    ):
        assert beta.request("GET", f"/v1/blobs/{digest}").status_code == 200
    assert beta.request("POST", f"{path}/manifest", json={"base": base, "manifest": first}).is_success


def test_a_node_cannot_take_anothers_end_of_a_tunnel(lab, betas):
    alpha, beta = Holder(lab, "alpha"), lab.agents["beta"]
    assert lab.rota("exec", f"{betas}/main", "--", "printenv", "PASSWORD").stdout.strip() == SECRET
    entered = len(journal(lab, facts.RankEntered))
    beta.send_signal(signal.SIGSTOP)  # so that the user still waits when alpha connects
    try:
        user = lab.spawn("exec", f"{betas}/main", "--", "true")
        tunnel = until(lambda: journal(lab, facts.RankEntered)[entered:])[0].tunnel
        url = f"{lab.url.replace('http', 'ws')}/v1/ws/tunnels/{tunnel}?rank=0"
        with pytest.raises(InvalidStatus, match="403"):
            connect(url, additional_headers={"Authorization": f"Bearer {alpha.token}"}, proxy=None)
    finally:
        beta.send_signal(signal.SIGCONT)
    user.wait(60)


def test_every_rule_for_nodes_is_about_a_route_that_exists():
    routes = {
        (each.method, each.path)
        for module in load_routes()
        for each in module.endpoints
        if each.access == "agent"
    }
    assert set(RULES) <= routes


def refused_join(cluster, token, name, status=2):
    """The one line with which an agent in a new folder gives up."""
    flags = ("--join", token, "--name", name, "--state-dir", cluster.folder / f"stranger-{time.time_ns()}")
    done = cluster.rota("agent", *flags, env={"ROTA_HOME": str(cluster.folder / "elsewhere")}, status=status)
    assert len(done.stderr.splitlines()) == 1
    return done.stderr


def test_join_tokens_are_listed_spent_and_revoked_and_take_no_name_in_use(lab):
    once, many = lab.json("join-token", "--single-use"), lab.json("join-token")
    assert "Another agent is running as beta" in refused_join(lab, once["token"], "beta")
    as_old_agent = Holder(lab, "alpha").request("POST", "/v1/join", read_token(once["token"]).secret)
    assert as_old_agent.status_code == 403

    agent = lab.add_agent("gamma", env={"ROTA_JOIN": once["token"]})
    assert "used already" in refused_join(lab, once["token"], "delta")
    listed = {each["id"]: each for each in lab.json("join-token", "list")}
    assert (listed[once["id"]]["nodes"], listed[many["id"]]["nodes"]) == (["gamma"], [])
    assert "no more" in lab.rota("join-token", "list").stdout

    for token in (once, many):
        lab.rota("join-token", "revoke", token["id"])
    assert "revoked" in refused_join(lab, many["token"], "delta")
    agent.terminate()
    agent.wait()
    lab.add_agent("gamma", env={"ROTA_JOIN": once["token"]})

    member = {"ROTA_TOKEN": lab.client.create_token("ann", "member").token}
    for command in (
        "join-token list",
        "nodes credentials",
        "nodes retire-shared",
        "nodes remove beta --revoke",
    ):
        assert "admin" in lab.rota(*command.split(), env=member, status=2).stderr


def revoke_while_busy(cluster):
    """Revoke a new node in the middle of a job. Returns what its holder has, its join token, and the answer."""
    token = cluster.json("join-token")["token"]
    agent = cluster.add_agent("stolen", "--label", "spare=yes", env={"ROTA_JOIN": token})
    thief, mark = Holder(cluster, "stolen"), f"600.{time.time_ns()}"
    command = f'[ "$ROTA_NODE" != stolen ] || exec sleep {mark}; echo on $ROTA_NODE'
    submitted = cluster.client.submit({"jobs": {"main": {"command": command, "labels": {"spare": "yes"}}}})
    until(lambda: cluster.client.job(f"{submitted.id}/main").state == "running")
    cluster.add_agent("spare", "--label", "spare=yes")
    joins = len(journal(cluster, facts.NodeJoined))

    answer = cluster.json("nodes", "remove", "stolen", "--revoke")["message"]
    assert thief.request("GET", "/v1/status").status_code == 401
    assert submitted.wait(60).state == "succeeded" and submitted.logs("main").endswith(b"on spare\n")
    assert agent.wait(60) == REVOKED and "revoked" in agent.log_file.read_text().splitlines()[-1]
    until(lambda: not processes_with(f"sleep {mark}"))
    assert len(journal(cluster, facts.NodeJoined)) == joins
    return thief, token, answer


def check_that_it_stays_out(cluster, thief, token):
    for env in ({"ROTA_JOIN": token}, {"ROTA_JOIN": ""}):
        again = cluster.add_agent("stolen", env=env, wait=False)
        assert again.wait(60) == REVOKED, again.log_file.read_text()
    assert "revoked" in refused_join(cluster, token, "renamed")
    shared = json.loads((cluster.home / "secrets.json").read_text())["agent_token"]
    assert thief.request("GET", "/v1/status", shared).status_code == 401
    renamed = {"credential": {"node": "renamed", "token": "t" * 48, "key": "0" * 64}}
    assert thief.request("POST", "/v1/join", shared, json=renamed).status_code == 403
    assert not {"stolen", "renamed"} & {node.name for node in cluster.client.nodes()}


def is_refused(kafka):
    try:
        Admin(kafka).end_offsets(topics.ORDERS)
    except KafkaRefused:
        return True
    return False


def test_a_revoked_node_is_out_at_once_and_across_restarts(start_cluster):
    cluster = start_cluster(own_kafka=True)
    bystander = cluster.add_agent("bystander")
    with Tail(Holder(cluster, "bystander").kafka, topics.ORDERS, "end") as connected:
        thief, token, answer = revoke_while_busy(cluster)
        assert until(lambda: connected.read(1)), "the connection of a node that stays goes on"
    assert "1 job" in answer and "join token" in answer and "retired" in answer
    passwords = json.loads((cluster.home / "secrets.json").read_text())["passwords"]
    shared = replace(thief.kafka, user="agent", password=passwords["agent"], mechanism="PLAIN")
    assert is_refused(thief.kafka) and is_refused(shared)
    check_that_it_stays_out(cluster, thief, token)

    # The node of `rota up` can be revoked too, and the cluster still starts.
    cluster.rota("nodes", "remove", NODE, "--revoke")
    port = cluster.url.rpartition(":")[2]
    cluster.down()
    assert (
        "runs no jobs" in cluster.rota("up", "--detach", "--port", port, "--name", NODE, timeout=200).stderr
    )
    assert is_refused(thief.kafka) and is_refused(shared)
    check_that_it_stays_out(cluster, thief, token)
    assert sorted(cluster.client.node_credentials().revoked) == [NODE, "stolen"]
    assert cluster.rota("run", "--node", "bystander", "--", "echo", "hi").stdout == "hi\n"
    assert bystander.poll() is None

    cluster.add_agent("stolen")
    assert cluster.rota("run", "--node", "stolen", "--", "echo", "back").stdout == "back\n"
    assert thief.request("GET", "/v1/status").status_code == 401 and is_refused(thief.kafka)


def test_on_a_kafka_whose_users_rota_does_not_manage_a_revoked_node_is_not_heard(start_cluster):
    cluster = start_cluster("--no-agent")
    thief, token, answer = revoke_while_busy(cluster)
    assert thief.kafka.user == "agent" and "does not manage" in answer
    check_that_it_stays_out(cluster, thief, token)
    with Tail(thief.kafka, topics.ORDERS) as tail:
        for_others = [record for batch in tail.catch_up() for record in batch if record.key == b"spare"]
    assert for_others and all(encryption.is_encrypted(record.value) for record in for_others)
    before = rejected(cluster, topics.RESOURCES)
    for signed_as in ("stolen", None):
        thief.send(
            topics.RESOURCES, Sample("stolen", "", time.time(), 2.0, HostReading()), "stolen", signed_as
        )
    until(lambda: rejected(cluster, topics.RESOURCES) >= before + 2)


def test_a_second_agent_in_the_home_and_a_reinstalled_machine_get_credentials(start_cluster):
    cluster = start_cluster("--unreachable-seconds", "7")
    cluster.rota("nodes", "retire-shared")
    second = cluster.spawn("agent", "--name", "second", "--state-dir", cluster.folder / "second")
    try:
        until(
            lambda: "second" in {node.name for node in cluster.client.nodes()},
            message=second.log_file.read_text,
        )
        assert cluster.client.node_credentials().shared_nodes == []
    finally:
        second.kill()
        second.wait()
        end_keeper(cluster.folder / "second")
    (cluster.folder / "second").rename(cluster.folder / "old-disk")
    cluster.add_agent("second")
    assert cluster.rota("run", "--node", "second", "--", "echo", "hi").stdout == "hi\n"
    old = cluster.rota(
        "agent", "--name", "second", "--state-dir", cluster.folder / "old-disk", status=REVOKED
    )
    assert "Another agent has joined as second" in old.stderr
