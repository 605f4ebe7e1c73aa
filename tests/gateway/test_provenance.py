"""`provenance` and `diff` on a history that the test writes: what they show, and to whom."""

import pytest
from msgspec.structs import replace

from rota.api.stores.blobs import Blobs
from rota.fs.tarball import pack_code
from rota.schemas.messages import commands, reports
from rota.schemas.spec.software import Software
from tests.support.core import inventory
from tests.support.files import write

COMMIT = "c0ffee" + "0" * 34


def change_driver(core, driver):
    hardware = inventory(cpus=8, gpus=2, model="H100", docker=True)
    hardware.gpus = [replace(gpu, driver=driver) for gpu in hardware.gpus]
    core.take(core.record("n2", reports.InventoryChanged(hardware)))


def pad(core):
    """Enough facts to put what follows in a later page of the gateway's history."""
    for _ in range(300):
        core.act(commands.Cancel, 9999)


@pytest.fixture(scope="module")
def runs(gateway, journal, core, tmp_path_factory):
    """Two runs of ada's, which differ in code, `env`, image and driver; and the second's code."""
    core.add_node("n2", cpus=8, gpus=2, model="H100", docker=True)
    blobs, numbers = Blobs(str(gateway.home / "blobs")), []
    for run, driver in enumerate(("550.54", "560.35")):
        change_driver(core, driver)
        pad(core)
        code = blobs.put(
            pack_code(write(tmp_path_factory.mktemp("code"), {"fit.py": f"hidden = {run}\n"})).data
        )
        job = {
            "command": ["fit", "${lr}"],
            "grid": {"lr": [1, 2]},
            "gpus": 1,
            "node": "n2",
            "image": "fit:latest",
        }
        job["env"] = {"KEY": f"hunter{run}", "SAME": "hunter-both"} | ({"NEW": "hunter-new"} if run else {})
        tags = {"git.commit": COMMIT, "git.dirty": "true"} if run else {}
        core.auto_start = False
        numbers.append(core.submit({"fit": job}, role="member", submission={"code": code, "tags": tags}))
        pad(core)
        for name in core.running():
            started = reports.TaskStarted(name, 1, 0, 0, software=Software(f"sha256:{run}") if run else None)
            core.take(core.record("n2", started))
            core.end(name, metrics={"loss": 0.5 - run / 4})
        core.auto_start = True
    change_driver(core, "570.00")
    gateway.reach(journal)
    return *numbers, code


def test_a_job_has_the_hardware_of_its_own_time_and_what_was_not_recorded_is_null(gateway, runs):
    old, new = (gateway.get(f"/v1/experiments/{number}/jobs/fit.1/provenance", "ada") for number in runs[:2])
    assert (new["user"], new["job_count"], new["jobs"][0]["commands"]) == ("ada", 1, [["fit", "2"]])
    assert new["code"] == {"hash": runs[2], "folder": None, "git_commit": COMMIT, "git_dirty": True}
    assert (old["code"]["git_commit"], old["code"]["git_dirty"]) == (None, None)
    ranks = [each["jobs"][0]["attempts"][0]["ranks"][0] for each in (old, new)]
    assert [
        (rank["node"], rank["gpus"][0]["model"], rank["gpus"][0]["driver"], rank["image_id"])
        for rank in ranks
    ] == [
        ("n2", "H100", "550.54", None),
        ("n2", "H100", "560.35", "sha256:1"),
    ]
    assert new["jobs"][0]["env"]["KEY"] == "hunter1"


def changes(found):
    return {each["path"]: (each["a"], each["b"]) for each in found["changes"]}


@pytest.mark.parametrize("user", ["ada", "root"])
def test_the_owner_sees_each_difference_down_to_the_lines(gateway, runs, user):
    found = gateway.get("/v1/diff", user, a=runs[0], b=runs[1])
    listed = changes(found)
    assert listed.pop("code.hash")[1] == runs[2][:12]
    assert listed == {
        "code.git_commit": ("unknown", COMMIT),
        "code.git_dirty": ("unknown", "true"),
        "env.KEY": ("hunter0", "hunter1"),
        "env.NEW": (None, "hunter-new"),
        "ran_on.driver": ("550.54", "560.35"),
        "ran_on.image": ("unknown", "sha256:1"),
    }
    assert [(file["path"], file["patch"]) for file in found["files"]] == [
        ("fit.py", "@@ -1 +1 @@\n-hidden = 0\n+hidden = 1\n")
    ]


def test_two_jobs_differ_in_parameters_and_metrics(gateway, runs):
    assert changes(gateway.get("/v1/diff", a=f"{runs[0]}/fit.0", b=f"{runs[0]}/fit.1")) == {
        "params.lr": ("1", "2")
    }
    across = changes(gateway.get("/v1/diff", a=f"{runs[0]}/fit.0", b=f"{runs[1]}/fit.0"))
    assert across["metrics.loss"] == ("0.5", "0.25")


@pytest.mark.parametrize("user", ["bob", "vera"])
def test_others_get_no_env_value_no_line_and_no_hash_that_fetches_the_code(gateway, runs, user):
    shown = gateway.fetch(f"/v1/experiments/{runs[1]}/provenance", user)
    diff = gateway.fetch("/v1/diff", user, a=runs[0], b=runs[1])
    for answer in (shown, diff):
        assert answer.status_code == 200
        assert [text for text in ("hunter", "hidden = ", runs[2][:13]) if text in answer.text] == []
    assert shown.json()["jobs"][0]["env"] == {"KEY": None, "SAME": None, "NEW": None}
    assert {path for path in changes(diff.json()) if path.startswith("env.")} == {"env.NEW"}


def test_a_guess_at_anothers_env_value_cannot_be_checked_with_a_diff(gateway, journal, core, runs):
    right, wrong = (
        core.submit({"fit": {"env": {"KEY": guess}}}, "bob", "member") for guess in ("hunter1", "no")
    )
    core.end(f"{right}/fit"), core.end(f"{wrong}/fit")
    gateway.reach(journal)
    first, second = (
        changes(gateway.get("/v1/diff", "bob", a=runs[1], b=number)) for number in (right, wrong)
    )
    assert first == second and "env.KEY" not in first


def test_a_job_that_only_one_side_has_is_one_difference(gateway, journal, core):
    a = core.submit({"x": {"paused": True}, "y": {"paused": True, "memory": "1G"}})
    b = core.submit({"x": {"paused": True}, "y": {"paused": True, "cpus": 0.5}, "z": {"paused": True}})
    gateway.reach(journal)
    assert changes(gateway.get("/v1/diff", a=a, b=b)) == {
        "jobs.y.cpus": ("1", "0.5"),
        "jobs.y.memory": (str(1 << 30), None),
        "jobs.z": (None, "present"),
    }


def test_inputs_are_traced_in_turn_as_they_were_when_read_and_only_within_the_callers_projects(
    gateway, journal, core
):
    data = core.submit({"fetch": {}})
    core.end(f"{data}/fetch")
    jobs = {
        "train": {"inputs": [f"{data}/fetch"]},
        "report": {"needs": "train", "when": "always"},
        "other": {},
    }
    work = core.submit(jobs, project="speech")
    core.end(f"{work}/train", 1), core.end(f"{work}/report"), core.end(f"{work}/other")
    core.act(commands.Retry, f"{work}/train")
    gateway.reach(journal)
    found = gateway.get(f"/v1/experiments/{work}/jobs/report/provenance")
    assert found["jobs"][0]["inputs"] == [f"{work}/train"]
    assert [(each["ref"], len(each["jobs"][0]["attempts"])) for each in found["sources"]] == [
        (f"{work}/train", 1),
        (f"{data}/fetch", 1),
    ]
    whole = gateway.get(f"/v1/experiments/{work}/provenance")
    assert [each["ref"] for each in whole["sources"]] == [f"{data}/fetch"]
    assert len(whole["jobs"][0]["attempts"]) == 2
    limited = gateway.get(f"/v1/experiments/{work}/provenance", "lim")
    assert limited["sources"] == [] and "may not see" in limited["notes"][0]
    assert gateway.fetch(f"/v1/experiments/{data}/provenance", "lim").status_code == 404
    assert gateway.fetch("/v1/diff", "lim", a=work, b=data).status_code == 404
    assert gateway.fetch("/v1/diff", a=work, b=f"{data}/nothing").status_code == 404
