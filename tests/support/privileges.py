"""Tests that need root, as for a Docker engine or other accounts, are skipped without it. In CI they fail instead."""

import os

import pytest

REASON = "needs root"


def require_root():
    if os.geteuid() == 0:
        return
    if os.environ.get("CI"):
        pytest.fail("This test needs root, and CI skips none.")
    pytest.skip(REASON)
