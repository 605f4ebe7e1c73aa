"""Which environments a node removes before it builds another."""

import os
import time
from types import SimpleNamespace

from rota.agents.hooks.environment import build
from rota.agents.hooks.environment.build import EnvironmentHook
from rota.agents.state.store import RankState


def test_old_surplus_and_unfinished_environments_go_unless_they_are_in_use(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "MAX_KEPT", 2)
    days_unused = {"new": 1, "newer": 0, "surplus": 2, "old": 40, "used": 40, "half": None, "building": None}
    for name, days in (days_unused | {"cache": None}).items():
        (tmp_path / name).mkdir()
        if days is not None:
            (tmp_path / f"{name}.ready").touch()
            os.utime(tmp_path / f"{name}.ready", (0, time.time() - days * 86_400))
    rank_states = {
        1: RankState("running", variables={"VIRTUAL_ENV": str(tmp_path / "used" / "venv")}),
        2: RankState("ended", variables={"VIRTUAL_ENV": str(tmp_path / "old" / "venv")}),
    }
    hook = EnvironmentHook(SimpleNamespace(state_store=SimpleNamespace(rank_states=rank_states)))
    with (building := hook.lock(tmp_path / "building.ready")):
        hook._remove_unused(tmp_path)
    assert not building.locked()
    assert {path.stem for path in tmp_path.iterdir()} == {"new", "newer", "used", "building", "cache"}
