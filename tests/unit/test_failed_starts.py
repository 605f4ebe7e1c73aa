"""What a node says of itself after a job has failed to start."""

from types import SimpleNamespace

import pytest

from rota.agents.hooks.faults import FaultsHook
from rota.agents.state.store import RankState


@pytest.mark.parametrize(
    ("cause", "verdict"),
    [
        ("cannot prepare /state/outputs/7: No space left on device", "disk_full"),
        ("cannot make the output folder '/out/7/a': Disk quota exceeded", "disk_full"),
        ("the disk of /state is full; make room", "disk_full"),
        ("cannot run 'pyhton': No such file or directory", "passed"),
    ],
)
def test_a_disk_that_was_full_is_not_held_against_a_node_that_has_room_again(tmp_path, cause, verdict):
    services = SimpleNamespace(
        sampler=SimpleNamespace(gpus=SimpleNamespace(offered=list)),
        settings=SimpleNamespace(outputs_folder=tmp_path),
        folder=SimpleNamespace(notes=tmp_path),
        runtimes={"process": SimpleNamespace(self_test=lambda _: None)},
        state_store=SimpleNamespace(has_disk_space=lambda: True),
    )
    rank_state = RankState(reason="start_error", message=f"On n1, {cause}.")
    start = SimpleNamespace(gpus=[], shape=SimpleNamespace(runtime="process"))

    FaultsHook(services).poststop(SimpleNamespace(start=start, rank_state=rank_state))

    assert rank_state.self_test == verdict
