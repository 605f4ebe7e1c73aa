"""The gateway batches journal records, but not while a request waits for one."""

import asyncio
from contextlib import closing

from rota.api.commands.sender import Commands
from rota.api.ingest import journal as follower
from rota.api.ingest import notify
from rota.api.ingest.journal import JournalFollower
from rota.api.ingest.notify import Signals
from rota.schemas.messages.commands import Drain
from tests.support.core import ADMIN, Core
from tests.support.gateway import Journal

NEVER_SECONDS = 3600


def test_a_sync_and_a_command_end_the_batching_pause(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "GATHER_SECONDS", NEVER_SECONDS)
    monkeypatch.setattr(follower, "SYNC_SECONDS", 60)
    core, changes = Core(), Signals()

    async def follow(journal, reader):
        state = reader.recorder.state
        with changes.watch(notify.ANY_FACT) as event:
            running = asyncio.create_task(reader.run())
            while not reader.caught_up:
                await notify.changed(event)

        core.add_node("n1")
        journal.write()
        await reader.sync()
        assert list(state.nodes) == ["n1"]

        core.command(Drain("n1"), id="drain")
        journal.write()
        commands = Commands(reader, journal.producer)
        done = await commands.send(commands.envelope("drain", ADMIN), [])
        assert (done.outcome.changed, state.nodes["n1"].state) == (1, "drained")
        running.cancel()

    with Journal(kafka, core) as journal:
        journal.write()
        with closing(JournalFollower(kafka, tmp_path / "history.db", changes)) as reader:
            asyncio.run(follow(journal, reader))
