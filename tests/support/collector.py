"""A second gateway of a cluster, in the test's own process, whose garbage collection can be stopped at each step."""

import asyncio
import threading

from rota.api.gateway import Gateway
from rota.api.storage.collector import Collection
from rota.api.stores.blobs import Blobs
from rota.config.gateway import GatewaySettings
from rota.config.up import JoinSettings
from rota.schemas.http.storage import Collected


class SteppedBlobs(Blobs):
    """Calls each function in `steps` once: `planned` before a sweep is written, and `decided` before it deletes."""

    def __init__(self, url):
        super().__init__(url)
        self.steps = {}
        self.ahead_s = 0.0
        """How far to set the store's clock forward."""

    def write(self, name, data=b""):
        if name.startswith("sweeps/") and data:
            self.steps.pop("planned", lambda: None)()
        super().write(name, data)

    def entry(self, name):
        found = super().entry(name)
        if found and name.startswith("sweeps/") and found.size:
            self.steps.pop("decided", lambda: None)()
            return super().entry(name)
        return found and found._replace(modified_at=found.modified_at + self.ahead_s)


class Collector:
    def __init__(self, kafka, url, folder):
        self.blobs = SteppedBlobs(url)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._arguments = kafka, GatewaySettings(blobs=url), JoinSettings(), folder

    def collect(self, older_than_s=0.0, ahead_s=0.0, **steps):
        """Collect garbage, and check that every step was reached."""
        self.blobs.steps, self.blobs.ahead_s, report = steps, ahead_s, Collected(dry_run=False)
        self._run(Collection(self.gateway, older_than_s, report).run())
        assert not steps, f"the collection never came to {list(steps)}: {report}"
        return report

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    async def _start(self):
        self.gateway = Gateway(*self._arguments)
        self.gateway.blobs = self.blobs
        self._following = asyncio.create_task(self.gateway.follower.run())

    async def _stop(self):
        self._following.cancel()
        await asyncio.wait([self._following])
        await self.gateway.close()
        await self._loop.shutdown_default_executor()

    def __enter__(self):
        self._thread.start()
        try:
            self._run(self._start())
        except BaseException:
            self._end_loop()
            raise
        return self

    def __exit__(self, *_):
        try:
            self._run(self._stop())
        finally:
            self._end_loop()

    def _end_loop(self):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
