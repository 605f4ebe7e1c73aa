"""What is taken out of a bug report, and what is left."""

import json
from urllib.parse import quote

import pytest

from rota.config.gateway import GatewaySettings
from rota.config.kafka import KafkaSettings
from rota.config.redaction import REDACTED, Redactor, shown_settings

KEY_LINE = "MIGHAgEAMBMGByqGSM/AgEGCCqGSM+AwEHBG"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("GET with Authorization: Bearer hunter-two failed", "hunter-two"),
        ("open http://host:1/#token=hunter2 now", "hunter2"),
        ("ws://host/v1/ws/events?token=hunter2&x=1", "hunter2"),
        ("https://bucket/blob?X-Amz-Signature=hunter2", "hunter2"),
        ("cloning https://ada:hunter2@example.org/code", "hunter2"),
        ("cloning https://hunter2@example.org/code", "hunter2"),
        ("s3://AKIA:hun/ter@2@bucket/rota", "ter@2"),
        ("rota agent --join rota-join-v1.eyJ1cmwi", "eyJ1cmwi"),
        ("ROTA_KAFKA_PASSWORD=hunter2 rota agent", "hunter2"),
        ('kafka_password = "hunter two"', "two"),
        ("{'sasl.password': 'hunter two'}", "two"),
        (r'b"{\"agent_token\":\"hunter2\"}"', "hunter2"),
        ('PlainLoginModule required username="server" password="hunter2";', "hunter2"),
        ("Launch(tasks=[], env={'A': 'b', 'COLOUR': 'hunter2'})", "hunter2"),
        ('{"env":{"A":"}","COLOUR":"hunter2"}}', "hunter2"),
        ("refused 0123456789abcdef0123456789abcdef0123456789abcdef.", "0123456789abcdef"),
        (f"-----BEGIN EC PRIVATE KEY-----\n{KEY_LINE}\nab==\n-----END EC PRIVATE KEY-----\n", "ab=="),
        (f"{KEY_LINE}\n-----END PRIVATE KEY-----\n", "AgEGCC"),
    ],
)
def test_a_secret_that_is_not_known_is_found_by_its_form(text, secret):
    assert secret in text and secret not in Redactor().text(text)


@pytest.mark.parametrize("write", [str, repr, json.dumps, quote, lambda text: repr(text.encode())])
def test_a_known_secret_is_found_however_it_was_escaped(write):
    secret = 'corrèct "horse\\\nbattery staple'
    left = Redactor([secret]).text(f"before {write(secret)} after")
    assert left.startswith("before ") and left.endswith(" after")
    assert "horse" not in left and "staple" not in left


def test_secrets_that_overlap_leave_nothing_of_either():
    assert Redactor(["abcdef", "defghi", "cdef"]).text("<abcdefghi>") == f"<{REDACTED}>"


@pytest.mark.parametrize(
    "text",
    [
        "2031-01-02 03:04:05 INFO Leading from position 12, in epoch 3",
        "[quorum-controller-1-event-handler] WARN org.apache.kafka.controller.QuorumController",
        "The admin token in this gateway's settings was revoked.",
        '  File "/opt/rota/lib/python3.11/site-packages/rota/api/gateway.py", line 157, in _create',
        "Kafka at 127.0.0.1:9092 does not answer; see https://a:8642/readyz",
    ],
)
def test_an_ordinary_line_is_kept(text):
    assert Redactor(["1", ""]).text(text) == text


def test_settings_are_shown_without_secrets_or_the_credentials_of_a_url():
    gateway = GatewaySettings(admin_token="x" * 16, blobs="s3://ada:hunter2@bucket/rota")
    shown = shown_settings(gateway, KafkaSettings(user="rota", password="hunter2"))
    assert (shown["admin_token"], shown["kafka_password"], shown["kafka_user"]) == (
        REDACTED,
        REDACTED,
        "rota",
    )
    assert shown["blobs"] == f"s3://{REDACTED}@bucket/rota" and "agent_token" not in shown
