"""Memory that a server no longer uses goes back to the system."""

import subprocess
import sys

# This script runs in a process of its own, whose heap no other test has affected.
SCRIPT = """
import gc, os
from rota.streams.memory import release_unused_memory
from tests.soak.checks import Usage

def size_mb():
    return Usage.of(os.getpid()).memory_mb

gc.disable()
start = size_mb()
garbage = [os.urandom(50_000) for _ in range(800)]
kept = garbage.pop()  # at the top of the heap, so that freeing the rest returns nothing by itself
garbage.append(garbage)
del garbage
before = size_mb()
release_unused_memory()
print(before - start, size_mb() - start)
"""


def test_cyclic_garbage_and_free_pages_are_given_back(pytestconfig):
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=pytestconfig.rootpath, text=True)
    before_mb, after_mb = map(float, output.split())
    assert before_mb > 30
    assert after_mb < 3
