"""Ask git which paths of a folder it ignores."""

import os
import subprocess
from pathlib import Path

TIMEOUT_SECONDS = 120.0
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")
"""Git sets these variables for its hooks. Inherited, they would make git answer about another repository."""


def ignored_paths(folder: Path) -> set[str] | None:
    """The untracked paths that git ignores, by any rule. An ignored folder is listed without its contents.

    None when git has no useful answer: it is not installed, the folder is in no repository that it trusts, or
    the folder itself is ignored, as a build folder is.
    """
    if not may_be_in_repository(folder):
        return None
    try:
        prefix = run_git(folder, "rev-parse", "--show-prefix").removesuffix("\n")
        options = (
            "--porcelain",
            "-z",
            "--ignored=matching",
            "-uall",
            "--no-renames",
            "--ignore-submodules=all",
        )
        status = run_git(folder, "status", *options, "--", ".")
        ignored = [entry[3:] for entry in status.split("\0") if entry.startswith("!! ")]
        if prefix and not run_git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard"):
            return None
    except (OSError, subprocess.SubprocessError):
        return None
    return {path.removeprefix(prefix).rstrip("/") for path in ignored if path.startswith(prefix)}


def may_be_in_repository(folder: Path) -> bool:
    return any(os.path.lexists(each / ".git") for each in (folder.resolve(), *folder.resolve().parents))


def run_git(folder: Path, *arguments: str, timeout_s: float = TIMEOUT_SECONDS) -> str:
    """What a git command prints. Raises OSError or SubprocessError."""
    done = subprocess.run(
        ["git", "--no-optional-locks", *arguments],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=timeout_s,
        check=True,
    )
    return os.fsdecode(done.stdout)
