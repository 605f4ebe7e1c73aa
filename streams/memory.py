"""Give unused memory back to the system, so that a server's size stays flat under light work.

Servers collect garbage only after tens of thousands of allocations, which can take hours. And glibc keeps the
pages that a snapshot or a large response once needed, so each such peak would add to the last.
"""

import ctypes
import functools
import gc
import sys
import threading
import time

RELEASE_EVERY_SECONDS = 60.0
MAX_BLOCKS_TO_COLLECT = 600_000
"""The largest heap, in blocks, that is collected periodically. Collecting more would pause the process for too long."""


def collect_garbage_rarely() -> None:
    """Tune the garbage collector for a process that holds the live state. Call it once start-up is done.

    The state is many long-lived objects with few cycles, so frequent collections would find nothing.
    """
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


def release_unused_memory() -> None:
    if sys.getallocatedblocks() <= MAX_BLOCKS_TO_COLLECT:
        gc.collect()
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it
        malloc_trim(ctypes.c_size_t(0))


@functools.cache
def keep_releasing_memory() -> None:
    """Start a thread that releases memory for the rest of the process's life. A second call does nothing."""

    def run() -> None:
        while True:
            time.sleep(RELEASE_EVERY_SECONDS)
            release_unused_memory()

    threading.Thread(target=run, name="release-memory", daemon=True).start()
