"""Garbage collection on one gateway, stopped at each step while users and nodes work through another.

Every test runs on a folder and on S3.
"""

import contextlib
import hashlib
import os
import secrets
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from rota.api.stores import blob_records, leases
from rota.api.stores.blobs import Blobs
from rota.local import backup
from rota.sdk.errors import Refused
from rota.sdk.files import get_outputs, sync_project
from tests.support.cluster import NODE, Cluster
from tests.support.collector import Collector
from tests.support.files import archive
from tests.support.s3 import S3Server
from tests.support.waiting import until

HOUR = 3600


@pytest.fixture(scope="module", params=["folder", "s3"])
def lab(request, broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with contextlib.ExitStack() as stack:
        url, env = str(folder / "blobs"), {}
        if request.param == "s3":
            url, env = "s3://lab/rota", stack.enter_context(S3Server(tmp_path_factory.mktemp("s3"))).env
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            for name, value in env.items():
                patch.setenv(name, value)
        lab = stack.enter_context(Cluster(folder, "--blobs", url, "--cpus", "8", broker=broker, env=env))
        lab.blobs = Blobs(url)
        (folder / "second").mkdir()
        lab.collector = stack.enter_context(Collector(lab.kafka, url, folder / "second"))
        headers = {"Authorization": f"Bearer {lab.token}"}
        lab.http = stack.enter_context(
            httpx.Client(base_url=lab.url, headers=headers, trust_env=False, timeout=60)
        )
        lab.threads = stack.enter_context(ThreadPoolExecutor(2))
        yield lab


def upload(lab, data=None):
    data = data or archive(("main.txt", secrets.token_hex()))
    digest = hashlib.sha256(data).hexdigest()
    lab.http.put(f"/v1/blobs/{digest}", content=data).raise_for_status()
    return digest


def submit(lab, code, command="cat main.txt"):
    return lab.http.post("/v1/experiments", json={"code": code, "jobs": {"main": {"command": command}}})


def run(lab, job, **top):
    experiment = lab.client.submit({"jobs": {"main": job}, **top})
    assert experiment.wait(60).state == "succeeded"
    return experiment.id


def removed(lab, command="cat main.txt"):
    """A removed experiment, and its code, which is now garbage."""
    code = upload(lab)
    number = submit(lab, code, command).raise_for_status().json()["id"]
    lab.client.wait(number, 60)
    lab.client.remove(number)
    return number, code


def has(lab, digest):
    return lab.blobs.size(digest) is not None


def leases_of(lab, kind):
    return [lease for lease in leases.listed(lab.blobs) if lease.kind == kind]


def test_the_code_of_a_removed_experiment_goes_at_once_and_it_says_why_it_cannot_run_again(lab):
    number, code = removed(lab, "false")
    lab.collector.collect()
    assert not has(lab, code)
    for again in (lab.client.rerun, lab.client.retry):
        with pytest.raises(Refused, match="`rota rm` removed it, and its code"):
            again(number)


def test_a_blob_that_head_found_during_the_search_can_be_submitted_later(lab):
    _, code = removed(lab)
    lab.collector.collect(planned=lambda: lab.http.head(f"/v1/blobs/{code}").raise_for_status())
    lab.collector.collect()
    assert lab.client.wait(submit(lab, code).raise_for_status().json()["id"], 60).state == "succeeded"


@pytest.mark.parametrize("way", ["submit", "rerun", "retry"])
def test_code_that_is_needed_again_during_the_search_stays(lab, way):
    number, code = removed(lab, "false")
    _, other = removed(lab)
    again = {
        "submit": lambda: submit(lab, code).raise_for_status(),
        "rerun": lambda: lab.client.rerun(number),
        "retry": lambda: lab.client.retry(number),
    }
    lab.collector.collect(planned=again[way])
    assert has(lab, code) and not has(lab, other)


@pytest.mark.parametrize(("way", "kind", "status"), [("head", "user", 404), ("retry", "request", 410)])
def test_a_request_that_comes_after_the_decision_waits_and_is_told_that_the_blob_is_gone(
    lab, way, kind, status
):
    number, code = removed(lab, "false")
    request = ("HEAD", f"/v1/blobs/{code}") if way == "head" else ("POST", f"/v1/experiments/{number}/retry")
    answers = []

    def ask():
        answers.append(lab.threads.submit(lab.http.request, *request))
        until(lambda: code in leases.leased_digests(lab.blobs, leases_of(lab, kind)))

    lab.collector.collect(decided=ask)
    assert answers[0].result().status_code == status


def test_an_upload_that_comes_after_the_decision_is_stored_again(lab):
    _, code = removed(lab)
    content, uploads = lab.blobs.content(code), []

    def upload_again():
        uploads.append(lab.threads.submit(upload, lab, content))
        until(lambda: code in leases.leased_digests(lab.blobs, leases_of(lab, "user")))

    lab.collector.collect(decided=upload_again)
    assert uploads[0].result() == code and lab.blobs.content(code) == content


def test_a_rerun_that_waits_for_the_scheduler_holds_its_code(lab):
    number, code = removed(lab)
    os.kill(processor := lab.pid("processor"), signal.SIGSTOP)
    try:
        rerun = lab.threads.submit(lab.client.rerun, number)
        until(lambda: leases_of(lab, "request"))
        lab.collector.collect()
    finally:
        os.kill(processor, signal.SIGCONT)
    assert has(lab, code) and rerun.result().wait(90).state == "succeeded"


def test_two_collections_at_once_delete_the_garbage_and_nothing_else(lab):
    _, code = removed(lab)
    kept = upload(lab)
    submit(lab, kept).raise_for_status()
    lab.collector.collect(decided=lab.client.collect_garbage)
    assert has(lab, kept) and not has(lab, code)


def test_a_collector_that_was_given_up_for_dead_deletes_nothing(lab):
    _, code = removed(lab)

    def give_up():
        lab.blobs.remove(each.name for each in lab.blobs.entries("sweeps"))

    report = lab.collector.collect(decided=give_up)
    assert has(lab, code) and "too slow" in report.notes[-1]


def test_outputs_that_share_blocks_with_removed_ones_are_whole(lab, tmp_path):
    job = {"command": f'echo {secrets.token_hex()} > "$ROTA_OUTPUT_DIR/model"', "persist": True}
    lab.client.remove(run(lab, job))
    second = []
    lab.collector.collect(planned=lambda: second.append(run(lab, job)))
    lab.collector.collect(ahead_s=48 * HOUR)
    (lab.home / f"agent/outputs/{second[0]}/main/model").unlink()
    assert [file.path for file in get_outputs(lab.client, f"{second[0]}/main", tmp_path).files] == ["model"]


def test_what_a_node_has_uploaded_and_not_reported_stays_while_its_job_runs(lab):
    running = lab.client.submit({"jobs": {"main": {"command": "sleep 600", "persist": True}}})
    until(lambda: lab.client.experiment(running.id).state == "running")
    block = lab.blobs.put(secrets.token_bytes())
    leases.take(lab.blobs, "node", NODE, block, 32)
    lab.collector.collect(ahead_s=2 * HOUR)
    assert has(lab, block)
    lab.client.cancel(running.id)
    running.wait(60)
    lab.collector.collect(ahead_s=2 * HOUR)
    assert not has(lab, block)


def test_an_archive_of_outputs_outlasts_a_collection_but_not_an_hour_unfetched(lab):
    number = run(lab, {"command": 'echo hello > "$ROTA_OUTPUT_DIR/greeting"'})
    before = set(lab.blobs.digests())
    paths = []
    for _ in range(2):
        errand = lab.http.post(f"/v1/experiments/{number}/outputs").raise_for_status().json()["errand"]
        paths.append(f"/v1/experiments/{number}/outputs/{errand}/{NODE}")
    until(lambda: len(set(lab.blobs.digests()) - before) == 2)
    lab.collector.collect()
    assert b"hello" in until(lambda: lab.http.get(paths[0]).raise_for_status().content)
    lab.collector.collect(ahead_s=2 * HOUR)
    assert set(lab.blobs.digests()) <= before and not leases_of(lab, "get")
    assert lab.http.get(paths[1]).status_code == 404


def test_old_synced_files_go_unless_they_are_recent_or_a_job_syncs_or_they_come_back(lab):
    (empty := lab.work / "empty").mkdir(exist_ok=True)
    top = {"project": "synced", "code": str(empty), "sync": {"folders": ["data"]}}
    texts = [secrets.token_hex() for _ in range(3)]
    first, second, third = (hashlib.sha256(text.encode()).hexdigest() for text in texts)
    for text in texts:
        run(lab, {"command": f"printf {text} > data/file"}, **top)
    lab.collector.collect(older_than_s=HOUR)
    syncing = lab.client.submit({"jobs": {"main": {"command": "sleep 600"}}, **top})
    until(lambda: lab.client.experiment(syncing.id).state == "running")
    lab.collector.collect()
    assert all(has(lab, digest) for digest in (first, second, third))
    lab.client.cancel(syncing.id)
    syncing.wait(60)
    lab.collector.collect(planned=lambda: run(lab, {"command": f"printf {texts[0]} > data/file"}, **top))
    assert has(lab, first) and not has(lab, second)
    assert sync_project(lab.client, "synced", "data/file").removed == 1
    lab.collector.collect()
    assert not has(lab, first) and not has(lab, third)


def test_a_backup_keeps_the_blobs_of_the_journal_that_it_has_read(lab, tmp_path, monkeypatch):
    code = upload(lab)
    number = submit(lab, code).raise_for_status().json()["id"]
    lab.client.wait(number, 60)
    save_facts, notes = backup._save_facts, []

    def save_facts_and_collect(*arguments):
        count = save_facts(*arguments)
        lab.client.remove(number)
        notes.extend(lab.collector.collect().notes + lab.client.collect_garbage().notes)
        return count

    monkeypatch.setattr(backup, "_save_facts", save_facts_and_collect)
    saved = backup.save(lab.kafka, lab.blobs, tmp_path / "backup.zip")
    assert not saved.missing and sum("A backup is running" in note for note in notes) == 2
    with backup.opened(tmp_path / "backup.zip", Blobs(str(tmp_path / "empty"))):
        assert blob_records.last_backup(lab.blobs).facts == saved.facts
    lab.collector.collect()
    assert not has(lab, code)


def test_a_backup_that_begins_during_a_collection_is_whole(lab, tmp_path):
    _, code = removed(lab)
    with contextlib.ExitStack() as running:
        lab.collector.collect(planned=lambda: running.enter_context(leases.backing_up(lab.blobs)))
    assert has(lab, code)
    lab.collector.collect(decided=lambda: backup.save(lab.kafka, lab.blobs, tmp_path / "backup.zip"))
    with backup.opened(tmp_path / "backup.zip", lab.blobs):
        assert not has(lab, code)


def test_nothing_is_deleted_from_a_store_that_another_cluster_uses(lab):
    _, code = removed(lab)
    blob_records.record_cluster(lab.blobs, "another")
    try:
        assert "records/clusters/another" in lab.collector.collect().notes[0] and has(lab, code)
    finally:
        blob_records.forget_cluster(lab.blobs, "another")


def test_unnamed_and_unfinished_uploads_go_when_they_are_old_and_other_files_never(lab):
    unnamed, unfinished = upload(lab), f"ab/{'ab' * 32}.{'0' * 16}.part"
    for name in (unfinished, "ab/notes.txt", "notes.txt"):
        lab.blobs.write(name, b"text")
    lab.collector.collect()
    assert lab.blobs.entry(unfinished)
    lab.collector.collect(older_than_s=3 * HOUR, ahead_s=2 * HOUR)
    assert has(lab, unnamed) and not lab.blobs.entry(unfinished)
    lab.collector.collect(ahead_s=2 * HOUR)
    assert not has(lab, unnamed) and not leases.listed(lab.blobs)
    assert lab.blobs.entry("ab/notes.txt") and lab.blobs.entry("notes.txt")
