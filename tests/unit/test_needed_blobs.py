"""Which blobs a journal needs."""

import hashlib

import pytest
from msgspec import inspect
from msgspec.structs import replace

from rota.projections.blobs import NeededBlobs
from rota.schemas.base import codec
from rota.schemas.base.bounds import Digest
from rota.schemas.http.manifest import Manifest, Shipped, Version
from rota.schemas.http.outputs import Entry, OutputManifest
from rota.schemas.journal import facts
from rota.schemas.messages.reports import OutputSize
from rota.schemas.spec.experiment import EnvironmentFiles, ExperimentSpec, Workspace

A, B, C, D = (letter * 64 for letter in "abcd")


class Store(dict):
    def put(self, content):
        self[digest := hashlib.sha256(content).hexdigest()] = content
        return digest

    def outputs(self, *blocks, job="1/main", attempt=1, node="n1"):
        manifest = OutputManifest([Entry(b"sub", "folder"), Entry(b"sub/mod\xe8le", "file", blocks=blocks)])
        number = int(job.partition("/")[0])
        return facts.OutputsStored(
            0, number, job, attempt, node, self.put(manifest.encode()), OutputSize(1, 1), True
        )

    def needed_by(self, *history):
        references = NeededBlobs()
        references.observe(history)
        return references.resolve(self.get)


def test_code_is_needed_until_rm_and_again_after_a_retry():
    submitted = facts.ExperimentSubmitted(0, 1, "ann", ExperimentSpec("x", {}, workspace=Workspace(code=A)))
    history = [submitted, facts.FileOperationDone(0, "n1", "get", blob=B)]
    assert Store().needed_by(*history) == {A: "the code of experiment 1"}
    history.append(facts.ExperimentRemoved(0, 1, "ann"))
    assert Store().needed_by(*history) == {}
    assert Store().needed_by(*history, replace(submitted, experiment=2)) == {A: "the code of experiment 2"}
    assert Store().needed_by(*history, facts.JobRetried(0, 1, "main", [(0, 1)], "ann")).keys() == {A}


def test_the_files_of_an_environment_are_needed():
    workspace = Workspace(environments={"uv.lock": EnvironmentFiles(A, "uv.lock")})
    submitted = facts.ExperimentSubmitted(0, 1, "ann", ExperimentSpec("x", {}, workspace=workspace))
    assert Store().needed_by(submitted) == {A: "the environment 'uv.lock' of experiment 1"}


def test_a_projects_current_files_are_needed_and_earlier_versions_only_on_request():
    store, references = Store(), NeededBlobs()
    first = store.put(codec.encode(Manifest({"data/x": Version(A, 1)})))
    second = store.put(codec.encode(Manifest({"data/x": Version(B, 1)}, shipped={"data/y": Shipped(1, D)})))
    references.observe(
        facts.FoldersPublished(at, "n1", "lab", each) for at, each in enumerate((C, first, second))
    )
    needed = references.resolve(store.get)
    assert needed.keys() == {second, B}
    assert needed[B] == "the synced file 'data/x' of project lab"
    assert {need.digest for need in references.needs(store.get, {"lab": 1.5})} == {first, second, A, B}


def test_expiry_frees_the_outputs_of_its_jobs_that_were_stored_before_it():
    store = Store()
    stored = [store.outputs(block, job=job) for block, job in ((A, "1/fit.0"), (B, "1/fit.1"), (C, "1/"))]
    blocks = {A, B, C, D}
    assert store.needed_by(*stored, facts.OutputsExpired(0, 1, {"fit": [(0, 1)]})).keys() & blocks == {B, C}
    retried = store.outputs(D, job="1/fit.0", attempt=2)
    assert store.needed_by(*stored, facts.OutputsExpired(0, 1), retried).keys() & blocks == {D}


def test_only_the_latest_outputs_of_each_attempt_and_node_are_needed():
    store = Store()
    latest = [store.outputs(A, B), store.outputs(C, attempt=2), store.outputs(node="n2")]
    needed = store.needed_by(store.outputs(D), *latest)
    assert needed.keys() == {A, B, C, *(fact.manifest for fact in latest)}
    assert "sub/mod" in needed[C] and "1/main" in needed[C]


def test_rm_frees_the_outputs_stored_before_it():
    store = Store()
    other, retried = store.outputs(B, job="2/"), store.outputs(C, attempt=2)
    needed = store.needed_by(store.outputs(A), other, facts.ExperimentRemoved(0, 1, "ann"), retried)
    assert needed.keys() == {B, C, other.manifest, retried.manifest}


def test_a_manifest_that_does_not_decode_is_not_taken_for_an_empty_one():
    store = Store()
    with pytest.raises(codec.Malformed):
        store.needed_by(facts.FoldersPublished(0, "n1", "lab", store.put(b'{"type":"manifest.v9"}')))


def fields_that_may_name_blobs(kind, field=""):
    if isinstance(kind, inspect.StructType):
        for each in kind.fields:
            yield from fields_that_may_name_blobs(each.type, f"{kind.cls.__name__}.{each.name}")
    elif isinstance(kind, inspect.StrType):
        if kind == inspect.type_info(Digest) or field.endswith(("blob", "blobs", "manifest", "digest")):
            yield field
    else:
        inner = [getattr(kind, name, None) for name in ("type", "item_type", "key_type", "value_type")]
        for each in (*inner, *getattr(kind, "types", ()), *getattr(kind, "item_types", ())):
            if each is not None:
                yield from fields_that_may_name_blobs(each, field)


def test_no_fact_names_a_blob_that_backups_do_not_know_of():
    """For a new field, teach `NeededBlobs` about it, or list it here as not needed."""
    needed = {
        "Workspace.code",
        "Attachment.blob",
        "EnvironmentFiles.blob",
        "FoldersPublished.manifest",
        "OutputsStored.manifest",
    }
    not_needed = {"FileOperationDone.blob", "SendFiles.transfer", "Token.hash", "Software.image_digest"}
    assert set(fields_that_may_name_blobs(inspect.type_info(facts.Fact))) == needed | not_needed
