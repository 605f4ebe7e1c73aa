"""An id that two processes share only if they run on one machine, and in one container of it."""

import hashlib
import os
from pathlib import Path


def machine_id() -> str:
    """It changes when the machine restarts. Empty where there is no /proc."""
    try:
        boot, namespace = (
            Path("/proc/sys/kernel/random/boot_id").read_text(),
            os.readlink("/proc/self/ns/pid"),
        )
    except OSError:
        return ""
    return hashlib.sha256(f"{boot}{namespace}".encode()).hexdigest()[:16]
