"""Ask git which commit a folder is at, and whether it has changes, for `rota provenance`."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from rota.fs.git_ignored import may_be_in_repository, run_git
from rota.schemas.spec.git import GitState

STATUS_SECONDS = 0.5
"""How long a submission waits for `git status`, which reads the whole tree. Past it, only the commit is recorded."""

_STATUS = (
    *("-c", "status.relativePaths=true", "status", "--porcelain=v2", "--branch", "--no-ahead-behind"),
    *("--untracked-files=normal", "--ignored=matching", "--no-renames", "--", "."),
)


def git_state(folder: Path) -> GitState | None:
    """None if git is missing, the folder is in no repository that it trusts or is ignored, or there is no commit."""
    with suppress(OSError, subprocess.SubprocessError):
        if not may_be_in_repository(folder):
            return None
        try:
            status = run_git(folder, *_STATUS, timeout_s=STATUS_SECONDS)
        except subprocess.TimeoutExpired:
            return GitState(
                run_git(folder, "rev-parse", "--verify", "HEAD", timeout_s=STATUS_SECONDS).strip(), None
            )
        commit = re.search(r"(?m)^# branch\.oid ([0-9a-f]+)$", status)
        is_ignored = re.search(r"(?m)^! (\.\.?/)+$", status)
        if commit and not is_ignored:
            return GitState(commit[1], re.search(r"(?m)^[12u?] ", status) is not None)
    return None
