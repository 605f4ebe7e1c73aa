"""The git commit of an experiment's code, which the submitting client records in the experiment's tags."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

COMMIT_TAG, DIRTY_TAG = "git.commit", "git.dirty"


class GitState(NamedTuple):
    """A commit, and whether the folder differed from it. That is None if git was too slow to say."""

    commit: str
    dirty: bool | None

    def tags(self) -> dict[str, str]:
        return {COMMIT_TAG: self.commit} | (
            {} if self.dirty is None else {DIRTY_TAG: str(self.dirty).lower()}
        )

    @classmethod
    def of(cls, tags: Mapping[str, str]) -> Self | None:
        if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", commit := tags.get(COMMIT_TAG, "")):
            return None
        return cls(commit, {"true": True, "false": False}.get(tags.get(DIRTY_TAG, "")))
