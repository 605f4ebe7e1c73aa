"""What a home remembers between starts, and how `rota up --save` edits rota.toml."""

import os
import shutil
import stat
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.config.load import SettingsError
from rota.local import last_start
from rota.local.errors import LocalError
from rota.local.home import Home
from rota.local.last_start import LastStart
from rota.local.layout import plan
from rota.local.settings_file import save_settings, with_keys

GOLDEN = Path(__file__).parents[1] / "golden/home-v1"


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("ROTA_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ROTA_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "home").mkdir()
    return Home()


def start(home, **flags):
    """Record a start with these flags, and return what it says."""
    last = last_start.read(home)
    now = LastStart(last_start.locations_with(home, last, flags), flags=last_start.plain_flags(flags))
    last_start.write(home, now)
    return list(last_start.changes(home, last, now))


def planned(home, **flags):
    return plan(home, {"port": "0", **flags}, last_start.read(home))


def test_every_data_location_is_remembered_until_another_is_given(home, tmp_path):
    places = {"blobs": "s3://team/rota", "gateway_dir": "g", "state_dir": "/s", "outputs": "/o"}
    assert start(home, topic_prefix="lab", **places) == []
    said = start(home)
    assert len(said) == 5 and "Using --blobs s3://team/rota, where this home's data is" in said
    layout = planned(home)
    assert (layout.kafka.prefix, layout.gateway.blobs) == ("lab", "s3://team/rota")
    assert layout.gateway.gateway_dir == tmp_path / "g"
    assert (layout.agent.state_dir, layout.agent.outputs) == (Path("/s"), Path("/o"))

    (home.folder / "rota.toml").write_text('blobs = "/mnt/new"')
    assert "--blobs is now /mnt/new; the data in s3://team/rota stays there, and is not used" in start(home)
    assert planned(home).gateway.blobs == "/mnt/new"


def test_a_location_inside_the_home_moves_with_it(home, tmp_path, monkeypatch):
    start(home, blobs=str(home.folder / "files"), state_dir=str(home.folder / "agent"))
    monkeypatch.setenv("ROTA_HOME", str(home.folder.rename(tmp_path / "moved")))
    layout = planned(Home())
    assert (layout.gateway.blobs, layout.agent.state_dir) == (str(tmp_path / "moved/files"), None)


def test_dropped_flags_are_named_once_unless_their_value_still_holds(home, monkeypatch):
    kept = {"port": "8642", "memory": "8G", "name": "a", "lost_seconds": "60"}
    start(home, cpus="3", gpus="2", label=("a=b c", "d=e"), no_agent=True, allow_mount=(), **kept)
    monkeypatch.setenv("ROTA_MEMORY", "8G")
    (home.folder / "rota.toml").write_text('name = "a"')
    (said,) = start(home, lost_seconds="90")
    assert "start: --cpus 3 --gpus 2 --label 'a=b c' --label d=e --no-agent. " in said and "--save" in said
    assert start(home, lost_seconds="90") == []


def test_an_absent_repeated_flag_does_not_hide_the_files_list_from_a_detached_start(home):
    (home.folder / "rota.toml").write_text('label = ["rack=2"]')
    assert planned(home, label=[]).agent.labels == {"rack": "2"}


def test_a_home_of_the_first_release_remembers_its_blobs_and_prefix(home):
    shutil.copy(GOLDEN / "run.json", home.folder)
    layout = planned(home)
    assert (layout.kafka.prefix, layout.gateway.blobs) == ("lab", "/srv/rota/files")
    assert not any("--state-dir" in sentence for sentence in start(home, state_dir="/scratch"))


def test_the_stored_sample_is_read(home):
    shutil.copy(GOLDEN / "start.json", home.folder)
    assert planned(home).gateway.blobs == "/srv/rota/files"
    assert "--gpus 2" in start(home)[-1]


def test_a_home_that_was_restored_into_another_kafka_does_not_start_an_empty_one(home):
    last_start.write(home, LastStart(kafka="k1:9092"))
    with pytest.raises(LocalError, match="k1:9092; give --kafka again"):
        planned(home)


def test_saving_keeps_comments_order_and_line_ends(home):
    before = (
        '# Ours\nname = "a#b"  # why\n\nlabel = [\n  "a=b", # one\n]\n"cpus"=1\nmemory = """\ncpus = 9"""'
    )
    after = '# Ours\nname = "c"  # why\n\nlabel = ["c=d"]\ncpus = 2.5\nmemory = """\ncpus = 9"""\ngpus = 2\n'
    values = {"gpus": 2, "cpus": 2.5, "name": "c", "label": ["c=d"]}
    file = home.folder / "rota.toml"
    file.write_bytes(before.encode("utf-8-sig"))
    save_settings(home.folder, values)
    assert file.read_text() == after and stat.S_IMODE(file.stat().st_mode) == 0o600
    assert with_keys("# Ours\r\ngpus = 1\r\n", values).split("\r\n")[:3] == [
        "# Ours",
        "gpus = 2",
        "cpus = 2.5",
    ]


def test_saving_writes_through_a_link_and_leaves_a_broken_file_alone(home, tmp_path):
    (tmp_path / "kept.toml").write_text("cpus = 1\n")
    (home.folder / "rota.toml").symlink_to(tmp_path / "kept.toml")
    save_settings(home.folder, {"gpus": 2})
    assert (tmp_path / "kept.toml").read_text() == "cpus = 1\ngpus = 2\n"
    (tmp_path / "kept.toml").write_text("cpus = [")
    with pytest.raises(SettingsError, match=r"rota\.toml"):
        save_settings(home.folder, {"gpus": 2})
    assert (tmp_path / "kept.toml").read_text() == "cpus = ["


@given(st.text(), st.text())
def test_any_text_is_saved_and_replaced_exactly(first, second):
    text = with_keys("", {"name": first, "label": [first]})
    assert tomllib.loads(with_keys(text, {"name": second})) == {"name": second, "label": [first]}
