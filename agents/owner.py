"""Access a job's files with the job's own permissions, not the agent's.

Under `--run-as` the agent is root, and the job can replace any of its folders with a symlink at any time. No
check of paths can win that race, so the kernel is asked to treat one thread as the job's account.
"""

import ctypes
import os
import platform
import pwd
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

_libc = ctypes.CDLL(None, use_errno=True)
# System call numbers of setgroups. The C library's wrapper changes every thread, the raw call only the caller.
_SETGROUPS = {"x86_64": 116, "aarch64": 159, "riscv64": 159, "ppc64le": 81, "s390x": 206}


class Owner(NamedTuple):
    """The user and groups of the Unix account that a job runs as."""

    uid: int
    gid: int
    groups: tuple[int, ...] = ()

    @classmethod
    def named(cls, name: str) -> "Owner":
        """Raises KeyError when there is no such account."""
        entry = pwd.getpwnam(name)
        return cls(entry.pw_uid, entry.pw_gid, tuple(os.getgrouplist(name, entry.pw_gid)))


@contextmanager
def acting_as(owner: Owner | None) -> Iterator[None]:
    """Make this thread read and write files as `owner`. Do not nest this block, nor await or import inside it."""
    if owner is None or owner.uid == os.geteuid():
        yield
        return
    own = Owner(os.geteuid(), os.getegid(), tuple(os.getgroups()))
    _set_groups(owner.groups)
    try:
        _set_ids(owner)
        yield
    finally:
        _set_ids(own)
        _set_groups(own.groups)


def _set_groups(groups: Sequence[int]) -> None:
    call = _SETGROUPS.get(platform.machine())
    if call is None:
        raise PermissionError(f"the agent cannot act as another account on {platform.machine()}")
    if _libc.syscall(call, len(groups), (ctypes.c_uint32 * len(groups))(*groups)):
        raise PermissionError("the agent must be root to act as another account")


def _set_ids(owner: Owner) -> None:
    for setter, wanted in ((_libc.setfsgid, owner.gid), (_libc.setfsuid, owner.uid)):
        setter(wanted)
        # setfsuid and setfsgid report no error. They return the previous id, so a second call shows whether the
        # first worked.
        if setter(wanted) & 0xFFFFFFFF != wanted:
            raise PermissionError(f"the agent may not act as user {owner.uid}")
