"""Inputs, resuming and `persist` in every runtime, with and without `--run-as`."""

import contextlib
import shutil
from typing import NamedTuple

import pytest

from rota.sdk.client import Client
from rota.sdk.files import get_outputs
from rota.sdk.uploads import attach
from tests.support.files import contents
from tests.support.runtimes import AGENTS, RUNTIMES, cluster_for_runtimes
from tests.support.waiting import until
from tests.support.work import FOR_EVER, cancel_all, output, printed

ONE, TWO = "daemon", "bin"
OUT, EXP = '"$ROTA_OUTPUT_DIR"', '"$ROTA_EXPERIMENT_DIR"'


class Pair(NamedTuple):
    """Two nodes of one kind, and the runtime of the jobs for them."""

    kind: str
    runtime: str
    first: str
    second: str

    def job(self, command, **keys):
        return {"command": command, "labels": {"kind": self.kind}, **RUNTIMES[self.runtime], **keys}


@pytest.fixture(scope="module")
def nodes(broker, docker_engine):
    with cluster_for_runtimes(broker, docker_engine) as cluster, contextlib.ExitStack() as stack:
        for kind, flags in AGENTS.items():
            for name in (f"{kind}-1", f"{kind}-2"):
                cluster.add_agent(name, "--cpus", "4", "--label", f"kind={kind}", *flags, wait=False)
        until(lambda: [node.state for node in cluster.client.nodes()] == ["ready"] * 4)
        cluster.users = {
            user: stack.enter_context(Client(cluster.url, cluster.client.create_token(user).token))
            for user in (ONE, TWO)
        }
        yield cluster


@pytest.fixture(params=[(kind, runtime) for kind in AGENTS for runtime in RUNTIMES], ids="-".join)
def pair(nodes, request):
    kind, runtime = request.param
    yield Pair(kind, runtime, f"{kind}-1", f"{kind}-2")
    cancel_all(nodes.client)


def ended(client, ref, state="succeeded"):
    experiment = client.experiment(client.wait(ref, 60).id)
    problems = [(job.name, job.message, output(client, job.id)) for job in experiment.jobs if job.attempts]
    assert experiment.state == state, problems
    return experiment.id


def run(client, state="succeeded", **jobs):
    return ended(client, client.submit({"jobs": jobs}).id, state)


@contextlib.contextmanager
def drained(cluster, node):
    cluster.client.drain(node)
    try:
        yield
    finally:
        cluster.client.undrain(node)


def test_inputs_reach_a_later_job_and_another_users_experiment(nodes, pair):
    one, two = nodes.users.values()
    make = f"cd {OUT}; umask 077; mkdir deep; echo data > deep/x; ln -s {OUT}/deep/x best"
    use = f"cat {EXP}/make/best"
    made = run(
        one,
        make=pair.job(make, node=pair.first),
        here=pair.job(use, node=pair.first, needs="make"),
        there=pair.job(use, node=pair.second, needs="here"),
    )
    use = f'cat "$ROTA_INPUT_DIR"/{made}/make/best'
    used = run(
        two,
        here=pair.job(use, node=pair.first, inputs=f"{made}/make"),
        there=pair.job(use, node=pair.second, inputs=f"{made}/make", needs="here"),
    )
    seen = [output(one, f"{number}/{job}") for number in (made, used) for job in ("here", "there")]
    assert seen == ["data\n"] * 4


def test_an_attempt_finds_exactly_what_the_last_one_left(nodes, pair, tmp_path):
    client = nodes.users[ONE]
    step = f"cd {OUT}; ls; echo $ROTA_NODE >> trail; rm -f only-*; touch only-$ROTA_ATTEMPT; [ $ROTA_ATTEMPT = 3 ]"
    with drained(nodes, pair.second):
        number = run(client, "failed", train=pair.job(step))
    for node, state in ((pair.first, "failed"), (pair.second, "succeeded")):
        with drained(nodes, node):
            client.retry(number)
            ended(client, number, state)
    found = [output(client, f"{number}/train", attempt=attempt).split() for attempt in (2, 3)]
    assert found == [["only-1", "trail"], ["only-2", "trail"]]
    get_outputs(client, f"{number}/train", tmp_path)
    assert contents(tmp_path) == {"trail": f"{pair.first}\n{pair.second}\n{pair.first}\n", "only-3": ""}


def test_an_attempt_starts_although_what_the_last_one_left_is_gone(nodes, pair):
    client = nodes.users[ONE]
    with drained(nodes, pair.second):
        number = run(client, "failed", train=pair.job(f"ls {OUT}; touch {OUT}/half; [ $ROTA_ATTEMPT = 2 ]"))
    shutil.rmtree(nodes.folder / pair.first / "outputs" / str(number))
    with drained(nodes, pair.first):
        client.retry(number)
        ended(client, number)
    assert "half" not in output(client, f"{number}/train", attempt=2)


def test_persist_stores_private_files(nodes, pair, tmp_path):
    client = nodes.users[TWO]
    script = f"umask 077; echo weights > {OUT}/model; echo saved; {FOR_EVER}"
    experiment = client.submit({"jobs": {"train": pair.job(script, persist="1s", grace="1s")}})

    def stored(final):
        events = nodes.client.http.pages("/v1/events", dict, type="rota.outputs.stored.v1", ref=experiment.id)
        return (8, final) in [(event["data"]["size"], event["data"]["final"]) for event in events]

    if pair.runtime == "container":  # this one does not mount the node's outputs
        printed(client, f"{experiment}/train", "saved")
        [warning] = client.job(f"{experiment}/train").attempts[0].warnings
        assert "only when the job ends" in warning
    else:
        until(lambda: stored(final=False))
    experiment.cancel()
    until(lambda: stored(final=True))
    experiment.wait(60)
    get_outputs(client, f"{experiment}/train", tmp_path)
    assert contents(tmp_path) == {"model": "weights\n"}


def test_a_token_an_attachment_and_the_best_job_reach_every_runtime(nodes, pair):
    client = nodes.users[ONE]
    score = f"""echo "{{\\"loss\\": $((2 - ROTA_INDEX))}}" >> "$ROTA_METRICS_FILE"; echo $ROTA_INDEX > {OUT}/model"""
    use = f'cat {EXP}/fit.best/model "$ROTA_DATA"; echo "${{ROTA_TOKEN%%.*}}"'
    jobs = {
        "fit": pair.job(score, count=2, minimize="loss", node=pair.first),
        "use": pair.job(use, needs="fit", token=True, node=pair.second),
    }
    attachments = {"use": {"ROTA_DATA": [[attach(client.http, b"private\n"), 1]]}}
    document = {"jobs": jobs, "submission": {"attachments": attachments}}
    id = ended(client, client.http.call("POST", "/v1/experiments", dict, document)["id"])
    assert output(client, f"{id}/use") == "1\nprivate\njob\n"
