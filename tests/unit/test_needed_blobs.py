"""Which blobs a journal needs."""

import hashlib

import pytest
from msgspec import inspect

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


def test_code_is_needed_even_after_rm_and_a_file_operations_blob_never():
    submitted = facts.ExperimentSubmitted(0, 1, "ann", ExperimentSpec("x", {}, workspace=Workspace(code=A)))
    history = [
        submitted,
        facts.FileOperationDone(0, "n1", "get", blob=B),
        facts.ExperimentRemoved(0, 1, "ann"),
    ]
    assert Store().needed_by(*history) == {A: "the code of experiment 1"}


def test_the_files_of_an_environment_are_needed():
    workspace = Workspace(environments={"uv.lock": EnvironmentFiles(A, "uv.lock")})
    submitted = facts.ExperimentSubmitted(0, 1, "ann", ExperimentSpec("x", {}, workspace=workspace))
    assert Store().needed_by(submitted) == {A: "the environment 'uv.lock' of experiment 1"}


def test_each_published_manifest_is_needed_with_the_files_that_it_lists():
    store = Store()
    first = store.put(codec.encode(Manifest({"data/x": Version(A, 1)}, shipped={"data/y": Shipped(1, D)})))
    second = store.put(codec.encode(Manifest({"data/x": Version(B, 1)})))
    needed = store.needed_by(*(facts.FoldersPublished(0, "n1", "lab", each) for each in (first, second, C)))
    assert needed.keys() == {first, second, A, B, C}
    assert needed[B] == "the synced file 'data/x' of project lab"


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
    not_needed = {"FileOperationDone.blob", "SendFiles.transfer", "Token.hash"}
    assert set(fields_that_may_name_blobs(inspect.type_info(facts.Fact))) == needed | not_needed
