"""A processor that can no longer lead must exit, so that its supervisor starts another."""

import pytest

from tests.support.processors import Processor
from tests.support.waiting import until

HANG_IN_CLAIM = """
import threading
from rota.streams import shutdown, watchdog
from rota.streams.leadership import election

async def hang(*_):
    await election.asyncio.to_thread(threading.Event().wait)

election.LeaderElection._lead = hang
shutdown.SHUTDOWN_TIMEOUT_SECONDS = 8
watchdog._stall, stall = lambda apps, health: health.assigned and stall(apps, health), watchdog._stall
watchdog.STALL_TIMEOUT_SECONDS = 2
"""


@pytest.fixture
def stuck(kafka, tmp_path):
    processor = Processor(kafka, tmp_path, HANG_IN_CLAIM)
    yield processor
    processor.kill()


def test_a_processor_that_hangs_before_leading_exits_despite_the_hung_thread(stuck):
    until(lambda: stuck.process.poll() is not None, 120, message=stuck.log.read_text)
    assert stuck.process.returncode == 1
    assert "threading.py" in stuck.log.read_text(), "the log must show where it hung"
