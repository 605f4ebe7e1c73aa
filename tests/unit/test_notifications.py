"""The key `notify`, the setting `channel`, and a job's output as the text of a message."""

import asyncio

import pytest
import yaml

from rota.api.notifications import transport
from rota.api.notifications.log_tail import MAX_LINE_CHARACTERS, last_lines
from rota.api.notifications.markup import inert
from rota.api.notifications.message import Message
from rota.config.gateway import GatewaySettings
from rota.config.load import SettingsError, load
from rota.config.redaction import Redactor
from rota.schemas.spec.notifications import Notify
from rota.slurm.submission.convert import convert
from rota.specfile import Invalid
from rota.specfile.files import load_file, load_mapping
from tests.support.receivers import SECRET, MailServer, Webhook
from tests.support.waiting import free_port

JOBS = "jobs: {a: {command: 'true'}}\n"
MARKUP = "<!channel> <at>ada</at> @everyone [bank](http://rota.test) <b>*bold*</b>"


def read(tmp_path, value):
    (tmp_path / "job.yaml").write_text(f"{JOBS}notify: {value}\n")
    return load_file(tmp_path / "job.yaml").spec.notify


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("ops", [Notify("ops")]),
        ("ops, ada@rota.test", [Notify("ops"), Notify("ada@rota.test")]),
        ("{channel: ops, on: [failure, start]}", [Notify("ops", ("failure", "start"))]),
        ("{channel: ops, true: idle}", [Notify("ops", ("idle",))]),
        ("[ops, {on: deadline}]", [Notify("ops"), Notify(None, ("deadline",))]),
        ("true", [Notify()]),
        ("none", []),
        ("off", []),
        ("~", None),
    ],
)
def test_the_forms_of_notify(tmp_path, value, expected):
    assert read(tmp_path, value) == expected


def test_a_file_that_pyyaml_has_read_keeps_its_on():
    document = yaml.safe_load(f"{JOBS}notify: {{channel: ops, on: [start]}}")
    assert True in document["notify"]
    assert load_mapping(document).spec.notify == [Notify("ops", ("start",))]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (f"json://127.0.0.1/{SECRET}", "not a URL"),
        (f"{{channel: 'json://127.0.0.1/{SECRET}'}}", "not a URL"),
        ("{channel: ops, on: [failed]}", "did you mean `failure`"),
        ("{channel: ops, on: []}", "lists no event"),
        ("{channels: ops}", "did you mean `channel`"),
        ("[ops, none]", "names no channel"),
        ("a,b,c,d,e,f,g,h,i", "more than 8"),
    ],
)
def test_a_bad_notify_is_refused_without_quoting_a_url(tmp_path, value, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        read(tmp_path, value)
    assert SECRET not in str(refusal.value)


def test_a_batch_scripts_mail_type_is_converted():
    script = "#!/bin/bash\n#SBATCH --mail-type=begin,FAIL,REQUEUE\ntrue\n"
    document, warnings = convert(script, "job")
    assert load_mapping(document).spec.notify == [Notify(None, ("start", "failure"))]
    assert "Ignoring --mail-type=REQUEUE." in warnings


def test_channels_come_from_a_variable(monkeypatch, tmp_path):
    monkeypatch.setenv("ROTA_HOME", str(tmp_path))
    monkeypatch.setenv("ROTA_CHANNEL", 'ops=json://127.0.0.1/?a=b, "lab=mailto://127.0.0.1?to=a@x,b@x"')
    assert load(GatewaySettings).channel_urls == {
        "ops": "json://127.0.0.1/?a=b",
        "lab": "mailto://127.0.0.1?to=a@x,b@x",
    }


@pytest.mark.parametrize(
    "value",
    ["json://h/{0}?a=b", "ops={0}", "a=json://h/x,{0}", "a=json://{0},a=json://{0}", "none=json://{0}"],
)
def test_a_bad_channel_is_refused_without_quoting_it(monkeypatch, tmp_path, value):
    monkeypatch.setenv("ROTA_HOME", str(tmp_path))
    monkeypatch.setenv("ROTA_CHANNEL", value.format(SECRET))
    with pytest.raises(SettingsError, match="channel") as refusal:
        load(GatewaySettings)
    assert SECRET not in str(refusal.value)


def test_the_last_lines_are_what_a_terminal_shows_without_secrets():
    long = b"x" * (MAX_LINE_CHARACTERS - 6) + b" open sesame"
    data = b"me\n10%\r100%\r\n\x1b[31mopen \x1b[0msesame\x07 \xff\n" + long + b"\n\n"
    lines = last_lines(data, True, Redactor(["open sesame"]))
    assert lines == ["100%", "[redacted] \ufffd", "x" * (MAX_LINE_CHARACTERS - 6) + " [red…"]
    assert last_lines(b"\n", False, Redactor()) == []


def test_text_for_a_chat_has_no_tag_mention_or_link():
    text = inert(MARKUP)
    assert not any(markup in text for markup in ("<", ">", "@everyone", "]("))
    assert text.replace("\u200b", "").replace("\u2039", "<").replace("\u203a", ">") == MARKUP


def test_output_is_escaped_where_a_channel_asks_for_html_or_markdown():
    message = Message("A title", ["It failed."], "failure", ["The last lines:", MARKUP])
    with MailServer() as mail, Webhook() as hook:
        assert asyncio.run(transport.send(f"{mail.url}&format=html", message)) is None
        assert asyncio.run(transport.send(f"{hook.url}?format=markdown", message)) is None
    html = mail.messages[0].get_body(["html"]).get_content()
    assert "&lt;b&gt;" in html and "<b>" not in html
    assert r"\[bank\]" in hook.messages[0]["message"] and r"\*bold\*" in hook.messages[0]["message"]


def test_a_failure_is_named_in_words_that_hold_nothing_of_the_url(monkeypatch):
    def error(url):
        return asyncio.run(transport.send(url, Message("A title", ["A line"])))

    assert error(f"json://127.0.0.1:{free_port()}/{SECRET}") == "it refused the connection or the message"
    assert error(f"nonesuch://127.0.0.1/{SECRET}") == "Apprise does not understand its URL"
    with Webhook() as hook:
        hook.answering.clear()
        monkeypatch.setattr(transport, "TIMEOUT_SECONDS", 2)
        assert error(f"{hook.url}?rto=60") == "it did not answer in 2 s"
