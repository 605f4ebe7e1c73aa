"""A node ships each user's output at a bounded rate, and one user's flood does not hold up another's."""

import asyncio
from collections import Counter
from types import SimpleNamespace

from rota.agents.log_shipper import BURST_SECONDS, LogShipper
from rota.schemas.base import codec
from rota.schemas.messages.logs import MAX_CHUNK_BYTES, Chunk

RATE = MAX_CHUNK_BYTES
SIZES = {"flood": (BURST_SECONDS + 20) * RATE, "quiet": 10}


class HandClockLoop(asyncio.SelectorEventLoop):
    now = 0.0

    def time(self):
        return self.now


def test_a_flood_is_shipped_whole_at_the_users_rate(tmp_path):
    shipped = Counter()

    def send(topic, value, key, on_delivery):
        shipped[key] += len(codec.decode(value, Chunk).data)
        on_delivery(0)

    async def after(seconds):
        asyncio.get_running_loop().now += seconds
        for _ in range(100):
            await asyncio.sleep(0)
        return dict(shipped)

    async def ship():
        store = SimpleNamespace(
            starts=[SimpleNamespace(user=user, job=user, attempt=1, rank=0) for user in SIZES],
            rank_states=[SimpleNamespace(shipped_bytes=0) for _ in SIZES],
            outbox=SimpleNamespace(timeline="timeline"),
            mark_dirty=lambda _: None,
        )
        shipper = LogShipper(str(tmp_path), store, SimpleNamespace(send=send), lambda _: None, RATE)
        for rank_id, size in enumerate(SIZES.values()):
            (tmp_path / str(rank_id)).write_bytes(b"y" * size)
            shipper.finish(rank_id)
            await after(0)
        assert await after(0) == {"flood": BURST_SECONDS * RATE, "quiet": 10}
        assert await after(4) == {"flood": (BURST_SECONDS + 4) * RATE, "quiet": 10}
        assert await after(BURST_SECONDS) == SIZES

    with asyncio.Runner(loop_factory=HandClockLoop) as runner:
        runner.run(ship())
