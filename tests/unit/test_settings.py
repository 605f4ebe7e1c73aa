"""Settings from flags, variables and rota.toml, and the page that lists them."""

import json
import os
from pathlib import Path

import pytest

from rota.config.agent import AgentSettings
from rota.config.catalog import CLASSES, by_key, refuse_unknown_keys
from rota.config.gateway import GatewaySettings
from rota.config.kafka import KafkaSettings
from rota.config.load import SettingsError, describe, load, to_environment

PAGE = Path(__file__).parents[2] / "docs/settings.md"
TABLES_START = "<!-- The rest is written by: REWRITE=1 pytest tests/unit/test_settings.py -->\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for setting in by_key().values():
        monkeypatch.delenv(setting.variable, raising=False)
    monkeypatch.setenv("ROTA_HOME", str(tmp_path))
    return tmp_path


def test_a_flag_beats_a_variable_beats_the_file_beats_the_fallback(home, monkeypatch):
    fallback = {"ROTA_PORT": "1"}
    assert load(GatewaySettings).port == 8642
    assert load(GatewaySettings, {"port": None}, fallback).port == 1
    (home / "rota.toml").write_text("port = 2\n")
    assert load(GatewaySettings, {"port": None}, fallback).port == 2
    monkeypatch.setenv("ROTA_PORT", "3")
    assert load(GatewaySettings, {"port": None}, fallback).port == 3
    assert load(GatewaySettings, {"port": "0"}, fallback).port == 0


def test_settings_survive_the_trip_to_a_child_process(monkeypatch):
    agent = AgentSettings(
        cpus=0.5, label=("a=1,2", 'b=" x"', "c=é"), allow_mount=(Path("/data, old"),), state_dir=Path("/s")
    )
    kafka = KafkaSettings(servers="a:1,b:2", user="u", password="p w", tls=True, replication=3)
    for name, value in to_environment(agent, kafka).items():
        monkeypatch.setenv(name, value)
    assert (load(AgentSettings), load(KafkaSettings)) == (agent, kafka)


def test_a_path_in_the_file_is_relative_to_the_file(home):
    (home / "rota.toml").write_text('kafka_authority = "tls/ca.pem"\n')
    assert load(KafkaSettings).authority == home / "tls/ca.pem"


@pytest.mark.parametrize(
    "content",
    [
        b'name = "n1"\nlabel = ["a=b"]\n',
        b'\xef\xbb\xbfname = "n1"\r\nlabel = "a=b"',
        b'# caf\xc3\xa9\rname = "n1"  \r\tlabel = ["a=b",]\r\r',
    ],
)
def test_a_file_as_editors_save_it_reads_the_same(home, content):
    (home / "rota.toml").write_bytes(content)
    assert load(AgentSettings) == AgentSettings(name="n1", label=("a=b",))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"port = \n", "line 1"),
        (b'port = "many"\n', "port in .*rota.toml cannot take the value 'many'"),
        (b"port = 70000\n", "65535"),
        (b"prot = 1\n", "unknown key 'prot'; did you mean port"),
        (b"tls-key = 'k'\n", "did you mean tls_key"),
        ("port = 1\n".encode("utf-16"), "not UTF-8"),
        (b"#" * (2 << 20), "larger than 1 MiB"),
        (b"port = " + b"[" * 5000, "cannot be read"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused_with_the_cause(home, content, words):
    (home / "rota.toml").write_bytes(content)
    with pytest.raises(SettingsError, match=words):
        refuse_unknown_keys(home)
        load(GatewaySettings)


def test_a_secret_is_never_shown(home):
    (home / "rota.toml").write_text("kafka_password = 123456\n")
    with pytest.raises(SettingsError) as refusal:
        load(KafkaSettings)
    assert "123456" not in str(refusal.value)
    for cls in CLASSES.values():
        secrets = {
            setting.field: ("ops=json://hidden",) if setting.repeats else f"hidden-{setting.key}-value"
            for setting in describe(cls)
            if setting.secret
        }
        assert "hidden" not in repr(cls(**secrets))


def test_no_setting_is_a_variable_that_tasks_or_clients_use():
    taken = (
        "HOME CACHE URL TOKEN AUTHORITY JOIN EXPERIMENT JOB TASK INDEX ATTEMPT NODE OUTPUT_DIR METRICS_FILE"
    )
    assert not {key.upper() for key in by_key()} & set(taken.split())


def test_the_page_lists_every_setting_as_it_is():
    prose = PAGE.read_text().partition(TABLES_START)[0]
    page = prose + TABLES_START + "".join(table(title, cls) for title, cls in CLASSES.items())
    if os.environ.get("REWRITE"):
        PAGE.write_text(page)
    assert PAGE.read_text() == page, TABLES_START


def table(title, cls):
    def row(setting):
        default = "" if setting.default in (None, "", ()) else f"`{json.dumps(setting.default)}`"
        marks = " A secret." * setting.secret + " A list." * setting.repeats
        return f"| `{setting.key}` | {default} | {setting.description}{marks} |\n"

    return f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n" + "".join(map(row, describe(cls)))
