"""The work that every system is given. Peers' workers import this."""

import subprocess

NOTHING = ["/bin/true"]
CLOCK = ["/bin/date", "+%s.%N"]
"""A command that prints the time at which it started."""


def run_nothing(_=None):
    return subprocess.run(NOTHING).returncode


def read_clock():
    return float(subprocess.run(CLOCK, capture_output=True).stdout)
