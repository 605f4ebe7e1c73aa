"""Signatures on nodes' records, the encryption of orders, and the leader's check of what it reads."""

import pytest

from rota.schemas.base import codec
from rota.schemas.messages import commands, parts
from rota.schemas.messages.reports import FileOperationDone, Reports
from rota.streams.health import Health
from rota.streams.kafka import encryption, signatures
from rota.streams.kafka.config import MAX_REQUEST_BYTES
from rota.streams.kafka.signatures import Forged
from rota.streams.kafka.topics import LOGS, REPORTS
from rota.streams.leadership.inputs import Inputs
from tests.support.core import Core
from tests.support.nodes_history import digest, join


@pytest.fixture
def core():
    core = Core()
    join(core, "a")
    join(core, "b")
    return core


def sign(node, value, topic=REPORTS):
    return signatures.sign(node, digest(f"key {node}"), topic, value)


def test_a_signature_holds_for_one_node_topic_and_value(core):
    credentials, signature = core.state.credentials, sign("a", b"x", LOGS)
    assert signatures.sender(credentials, LOGS, b"x", signature, core.now) == "a"
    renamed = b"b" + signature[1:]
    for wrong in [
        (REPORTS, b"x", signature),
        (LOGS, b"y", signature),
        (LOGS, b"x", renamed),
        (LOGS, b"x", b"\xff"),
    ]:
        with pytest.raises(Forged):
            signatures.sender(credentials, *wrong, core.now)


def test_a_revoked_nodes_earlier_records_still_verify_for_a_gateway_that_is_rebuilt(core):
    core.advance(100)
    core.command(commands.RevokeNode("a"))
    credentials, signature = core.state.credentials, sign("a", b"x", LOGS)
    assert signatures.sender(credentials, LOGS, b"x", signature, core.now - 1) == "a"
    with pytest.raises(Forged):
        signatures.sender(credentials, LOGS, b"x", signature, core.now + 1)


def test_a_node_cannot_add_a_part_to_anothers_message(core):
    health = Health()
    inputs = Inputs(health, "key")
    inputs.assign(True)
    inputs.credentials = core.state.credentials
    record = Reports("a", "first", "first", "", 0, reports=[FileOperationDone("x", error="e" * 4000)] * 200)
    first, *rest = parts.pack(record)
    inputs.put(REPORTS, first, 0.0, sign("a", first))
    forged = first.replace(b"eeee", b"evil")
    for signature in (sign("b", forged), None):
        inputs.put(REPORTS, forged, 0.0, signature)
    for value in rest:
        inputs.put(REPORTS, value, 0.0, sign("a", value))
    (taken,) = iter(inputs.take, None)
    assert (taken.credential, taken.reports) == ("a", record.reports)

    for value in rest:
        inputs.put(REPORTS, value, 0.0, sign("b", value))
    assert not len(inputs) and health.rejected[REPORTS] == 1


def test_the_largest_order_record_fits_a_request_once_encrypted_and_cannot_be_altered():
    value = b"x" * parts.MAX_RECORD_BYTES
    record = encryption.encrypt("key", value)
    assert len(record) < MAX_REQUEST_BYTES and codec.parse(record)["type"] == "encrypted.v1"
    assert encryption.decrypt("key", record) == value and record != encryption.encrypt("key", value)
    for key, damaged in (("other", record), ("key", record[:100] + record[104:]), ("key", record[:35])):
        with pytest.raises(codec.Malformed):
            encryption.decrypt(key, damaged)
