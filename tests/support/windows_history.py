"""The facts and commands about maintenance and idle GPUs, for the tests that cover every fact and command."""

from rota.schemas.messages import commands

EXAMPLES = [
    ("admin", commands.ScheduleMaintenance("n1", duration=60.0)),
    ("admin", commands.DrainLabelled({"rack": "a"})),
    ("admin", commands.UndrainLabelled({"rack": "a"})),
    ("admin", commands.ReportGpuUse("1/a", 1, 0.0)),
]


def add(core):
    """The node joins after its job is queued, and is removed again, so that no other job runs on it."""
    job = {
        "node": "serviced",
        "gpus": 1,
        "idle_gpu_timeout": "2s",
        "warn_signal": "USR1",
        "warn_before": "5s",
    }
    number = core.submit({"fit": job | {"priority": 100}})
    core.add_node("serviced", gpus=1, labels={"rack": "serviced"}, streams_files=True)
    ref, began = f"{number}/fit", core.now
    core.advance(1)
    assert core.command(commands.ReportGpuUse(ref, 1, core.now, (began, core.now))).changed
    assert core.command(commands.ReportGpuUse(ref, 1, core.now, busy_at=core.now)).changed
    core.command(commands.ScheduleMaintenance("serviced", core.now + 1, 1.0, evict=True, reason="new fan"))
    core.command(commands.ScheduleMaintenance({"rack": "serviced"}, core.now + 3600))
    core.advance(1)
    core.end(ref, 143, "preempted")
    core.advance(1)
    core.act(commands.Cancel, number)
    core.command(commands.ScheduleMaintenance("serviced"))
    core.command(commands.Undrain("serviced", keep_later=True))
    core.command(commands.Drain("serviced"))
    assert core.command(commands.RemoveNode("serviced")).status == "done"
