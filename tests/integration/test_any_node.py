"""An experiment that works on one node gives the same result on two that share no files, or is told the fix.

Every example and every page of the manual is found here by itself, and is submitted by a member.
"""

import contextlib
import itertools
import re

import pytest

from tests.support.docs import ROOT, blocks, run_page
from tests.support.files import contents, write
from tests.support.isolated import MEMBER, NODES, IsolatedCluster
from tests.support.waiting import until
from tests.support.wheels import wheel
from tests.support.work import FOR_EVER, cancel_all, output, reach

NOT_RUN = {
    "examples/autoscaler.py": "It submits nothing, and starts agents of its own: see test_autoscaler.py.",
    "examples/gpu_hours.py": "It submits nothing, and analytics.md runs it.",
    "examples/distributed/distributed.yaml": "It needs PyTorch, so it has test_pytorch.py.",
    "docs/contributing.md": "Its code blocks are changes to Rota's own source, and submit nothing.",
    "docs/doctor.md": "It submits nothing, and fails where members' jobs run as root: see test_doctor.py.",
    "docs/migrating.md": "Its commands take the reader's own files from other systems.",
    "docs/nodes.md": "Its command starts an agent.",
    "docs/notifications.md": "Its commands need a channel: see test_notifications.py.",
    "docs/operations.md": "Its commands install, start and stop clusters.",
    "docs/simulation.md": "It submits nothing, and needs a history to replay: see test_simulate.py.",
}

TOLD_TO_SHIP_CODE = {"examples/notebook/notebook.yaml"}
"""These are meant to work in the submitter's own folder, which no node has here."""

PRINTS = {
    "examples/batch/batch.yaml": ["data/three.txt\n"],
    "examples/sweep/sweep.yaml": ["Best of 6: y = 3.0x -1.0"],
    "docs/api.md": ["hello, api\n"],
    "docs/audit.md": ["blocked", "no violations"],
    "docs/commands.md": ["[main.1] got b c"],
    "docs/dependencies.md": ["the first has succeeded", "the second has ended"],
    "docs/environments.md": ["/venv/lib/", "1000\n"],
    "docs/files.md": ["trained on 1 2 3"],
    "docs/functions.md": ["101 ", "500500", "hello from a child"],
    "docs/slurm.md": ["COMPLETED", "task 2 of hello"],
    "docs/provenance.md": ["params.lr"],
    "docs/schedules.md": ["02:00:00 CE", "succeeded"],
    "docs/sharing.md": ["Removed ann"],
    "docs/storage.md": ["will not expire", "OUTPUTS"],
    "docs/search.md": ["best", "x is "],
    "examples/search/search.yaml": ["the best model has"],
    "docs/interactive.md": ["2\n", "in warmup\n", "saved\n", "FROM PYTHON 0"],
    "docs/live.md": ["step 3", "ended: succeeded"],
    "docs/python.md": ["succeeded\nb'hi\\n'\ntry.2 {'x': '2'}\n1\n2\n3\nsucceeded"],
    "docs/quickstart.md": ["hello\n", "the loss diverged", "trained with 0.1"],
}
"""What they print on one node."""

# A page's shell has this function in place of the command.
ROTA_FUNCTION = """
rota() {
    case $1 in
        audit | doctor | gc | join-token | kafka-config | policy | token | topics | user)
            ROTA_HOME=$ADMIN_HOME command rota "$@" ;;
        run) command rota run ${SHIP_CODE:+--code .} "${@:2}" ;;
        *) command rota "$@" ;;
    esac
}
"""


def found(*patterns):
    paths = (str(path.relative_to(ROOT)) for pattern in patterns for path in ROOT.glob(pattern))
    return sorted(path for path in paths if path not in NOT_RUN)


EXAMPLES = found("examples/*.*", "examples/*/*.yaml")
PAGES = [path for path in found("docs/*.md") if blocks(path.removeprefix("docs/"))]


@pytest.fixture(scope="module")
def isolated(tmp_path_factory):
    """A cluster with its own Kafka, which some pages read."""
    timeouts = {"ROTA_UNREACHABLE_SECONDS": "10", "ROTA_LOST_SECONDS": "15"}
    flags = ("--cpus", "16", "--gpus", "2", "--gpu-model", "A100")
    with IsolatedCluster(tmp_path_factory.mktemp("isolated"), *flags, env=timeouts) as cluster:
        yield cluster


@contextlib.contextmanager
def experiments_apart(cluster):
    """Gives a list, which afterwards holds the experiments that were submitted meanwhile, all ended."""
    admin, ended = cluster.client, []
    before = {each.id for each in admin.experiments()}
    try:
        with cluster.jobs_apart():
            yield ended
            for number in sorted({each.id for each in admin.experiments()} - before):
                admin.wait(number, 90)
                ended.append(admin.experiment(number))
    finally:
        cancel_all(admin)


def nodes_of(attempt):
    return {rank.node for rank in attempt.ranks}


def assert_succeeded_apart(experiment):
    """Each job ran on another node than one of the jobs that it needs, and than its own failed attempt."""
    assert experiment.user != "admin"
    if not any(job.attempts for job in experiment.jobs) and experiment.state == "cancelled":
        return
    assert experiment.state == "succeeded", [(job.id, job.state, job.message) for job in experiment.jobs]
    needs = {group.name: group.needs for group in experiment.groups}
    for job in experiment.jobs:
        needed = [other.attempts[-1] for other in experiment.jobs if other.group in needs[job.group]]
        assert bool(needed) == bool(needs[job.group])
        assert not needed or any(nodes_of(each) != nodes_of(job.attempts[-1]) for each in needed), job
        for earlier, later in itertools.pairwise(job.attempts):
            # After a success, a job runs again only behind its dependencies, which take any number of turns.
            if (earlier.reason, earlier.exit_code) != ("exit", 0):
                assert len(later.ranks) > 1 or nodes_of(earlier) != nodes_of(later), job


def assert_told_to_ship_code(experiments):
    failures = [job.message for each in experiments for job in each.jobs if job.state == "failed"]
    assert failures and all("`--code .`" in message for message in failures), failures


def assert_printed(path, printed):
    assert [text for text in PRINTS.get(path, []) if text not in printed] == [], printed


def test_the_lists_name_only_what_exists():
    assert [path for path in NOT_RUN if not (ROOT / path).exists()] == []
    assert {*PRINTS, *TOLD_TO_SHIP_CODE} <= {*EXAMPLES, *PAGES}


def test_a_node_sees_only_its_own_folder(isolated):
    look = f"ls {isolated.folder} | grep -v -e -home; ls {ROOT}/examples"
    jobs = {name: {"command": look, "node": name} for name in NODES}
    number = isolated.member.submit({"jobs": jobs}).wait(60).id
    assert [output(isolated.member, f"{number}/{name}").split() for name in NODES] == [[n] for n in NODES]
    assert not any((isolated.folder / name).exists() for name in NODES)


@pytest.mark.parametrize("path", EXAMPLES)
def test_an_example(isolated, path):
    with experiments_apart(isolated) as experiments:
        isolated.rota("submit", ROOT / path, env=isolated.member_env)
    [experiment] = experiments
    if path in TOLD_TO_SHIP_CODE:
        assert_told_to_ship_code(experiments)
        return
    assert_succeeded_apart(experiment)
    assert_printed(path, isolated.rota("logs", experiment.id, env=isolated.member_env).stdout)


@pytest.mark.parametrize("path", PAGES)
def test_a_page(isolated, path, tmp_path):
    """`rota run` works in the reader's folder, which no node has here. It must then name the flag that fixes it."""
    page = path.removeprefix("docs/")
    wheel(tmp_path, "humanize")
    env = isolated.member_env | {
        "ADMIN_HOME": str(isolated.home),
        "BASH_ENV": str(write(tmp_path, {"rota.sh": ROTA_FUNCTION}) / "rota.sh"),
        "UV_FIND_LINKS": str(tmp_path),
        "UV_OFFLINE": "1",
    }
    if any(re.search(r"\brota run\b(?! --code)", block.text) for block in blocks(page)):
        with experiments_apart(isolated) as experiments, contextlib.suppress(AssertionError):
            run_page(isolated, page, env)
        assert_told_to_ship_code(experiments)
        env["SHIP_CODE"] = "1"
    with experiments_apart(isolated) as experiments:
        printed = run_page(isolated, page, env)
    for experiment in experiments:
        assert_succeeded_apart(experiment)
    assert_printed(path, printed)


TRAIN = """
import os, pathlib, signal, sys, time

folder = pathlib.Path(os.environ["ROTA_OUTPUT_DIR"])
step = int((folder / "checkpoint").read_text()) if (folder / "checkpoint").exists() else 0
print("resumed", step, flush=True)


def train(steps):
    global step
    step += steps
    (folder / "draft").write_text(str(step))
    (folder / "draft").replace(folder / "checkpoint")
    print("saved", step, flush=True)


signal.signal(signal.SIGTERM, lambda *_: (train(1), sys.exit(143)))
train(100)
if step < 400:
    time.sleep(600)
"""
"""Each attempt saves after 100 steps, and one step later if it is told to stop."""


def test_training_resumes_after_a_preemption_an_evacuation_and_the_loss_of_its_node(isolated, tmp_path):
    admin, member = isolated.client, isolated.member
    first, second = NODES
    train = {
        "command": ["python3", "train.py"],
        "gpus": 2,
        "persist": "1s",
        "preemptible": True,
        "priority": -1,
    }
    jobs = {
        "train": train,
        "test": {"command": 'cat "$ROTA_EXPERIMENT_DIR"/train/checkpoint', "needs": "train"},
    }

    def saves(attempt, step):
        def has_saved():
            attempts = member.job(ref).attempts
            return len(attempts) >= attempt and "saved" in output(member, ref, attempt=attempt)

        until(has_saved, 90, message=lambda: str(member.job(ref)))
        assert output(member, ref, attempt=attempt).splitlines()[-1] == f"saved {step}"

    admin.drain(second)
    experiment = member.submit(
        {"code": ".", "jobs": jobs}, folder=write(tmp_path / "code", {"train.py": TRAIN})
    )
    ref = f"{experiment}/train"
    saves(1, 100)

    admin.undrain(second)
    urgent = member.submit({"jobs": {"urgent": {"command": FOR_EVER, "gpus": 2, "node": first}}})
    saves(2, 201)
    reach(member, f"{urgent}/urgent", "running")
    urgent.cancel()
    urgent.wait(60)

    # With the other node drained, the next attempt starts only when the evacuated node has gone.
    admin.drain(first)
    assert "switched off" in isolated.rota("drain", second, "--evacuate").stdout
    isolated.switch_off(second)
    admin.undrain(first)
    saves(3, 302)
    isolated.switch_on(second)
    admin.undrain(second)

    def is_stored():
        events = admin.http.pages("/v1/events", dict, type="rota.outputs.stored.v1", ref=experiment.id)
        return any(event["data"]["attempt"] == 3 for event in events)

    until(is_stored)
    isolated.switch_off(first)
    saves(4, 402)

    assert experiment.wait(60).state == "succeeded"
    assert output(member, f"{experiment}/test") == "402"
    attempts = member.job(ref).attempts
    assert [(each.ranks[0].node, each.reason) for each in attempts] == [
        (first, "preempted"),
        (second, "preempted"),
        (first, "node_lost"),
        (second, "exit"),
    ]
    isolated.rota("get", ref, tmp_path / "got", env=isolated.member_env)
    assert contents(tmp_path / "got") == {"checkpoint": "402"}
    assert member.experiment(experiment.id).user == MEMBER
    isolated.switch_on(first)
